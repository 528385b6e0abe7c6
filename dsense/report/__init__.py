"""Showing results: on a terminal, and as files."""
