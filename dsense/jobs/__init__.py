"""The steps that verbs share. They connect the runner to files, the store and the cluster."""
