"""Statistics and learning machines that know nothing of files."""
