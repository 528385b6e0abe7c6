"""Running work as tasks or as child processes, and showing its progress."""
