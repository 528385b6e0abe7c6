"""The verbs, and the only code that knows Dask."""
