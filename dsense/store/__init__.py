"""The mask store: the only code that knows Zarr. docs/store.md describes the format."""
