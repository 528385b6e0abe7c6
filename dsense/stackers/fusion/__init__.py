"""The learned fusion: a small network weighs the members' complex spectra, cell by cell."""

from dsense.stackers.fusion.stacker import Fusion

__all__ = ["Fusion"]
