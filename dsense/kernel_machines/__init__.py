"""A kernel classifier for each frequency, all on one kernel matrix (Weiss & Ellis 2006)."""
