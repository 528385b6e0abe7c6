"""Files on disk or in an object store: paths, atomic writes, locks and the output record."""
