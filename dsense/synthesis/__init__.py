"""The ways that a pipeline can turn a stacker's prediction back into speech."""

from dsense.plugins import Registry
from dsense.synthesis.base import Masking, Synthesis
from dsense.synthesis.reconstruction import Reconstruction

__all__ = ["SYNTHESES", "Masking", "Reconstruction", "Synthesis"]

SYNTHESES: Registry[Synthesis] = Registry(
    "dsense.syntheses", Synthesis, {"masking": Masking, "gmm": Reconstruction}
)
