"""The stackers that a pipeline can name."""

from dsense.stackers.base import Stacker
from dsense.stackers.fusion import Fusion
from dsense.stackers.linear_svm import LinearSvm

__all__ = ["STACKERS", "Stacker"]

STACKERS: dict[str, type[Stacker]] = {
    "linear-svm": LinearSvm,
    "fusion": Fusion,
}
