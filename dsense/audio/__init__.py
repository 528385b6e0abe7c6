"""Decoding and encoding audio, and cutting it into blocks."""
