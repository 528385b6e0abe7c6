"""The only code that knows Dask. It knows nothing of audio."""
