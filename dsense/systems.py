"""The names that dsense gives to systems which are not members."""

NOISY, AVERAGE, STACKER, ORACLE = "noisy", "average", "stacker", "oracle"
RATIO_ORACLE = "ratio-oracle"
CLEAN = ""
"""Stands for the reference among a recording's signals. No system can have this name."""
