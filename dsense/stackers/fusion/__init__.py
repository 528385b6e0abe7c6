"""The learned fusion: a small network weighs the members' complex spectra, bin by bin."""

from dsense.stackers.fusion.stacker import Fusion

__all__ = ["Fusion"]
