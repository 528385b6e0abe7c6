"""What a command's INPUT lists, and the same kind of list for its outputs."""
