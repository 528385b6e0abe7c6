"""The ways that a pipeline can turn a stacker's mask back into speech."""

from dsense.synthesis.masking import Masking
from dsense.synthesis.reconstruction import Reconstruction

__all__ = ["SYNTHESES", "Masking", "Reconstruction", "Synthesis"]

Synthesis = Masking | Reconstruction
SYNTHESES: dict[str, type[Synthesis]] = {"masking": Masking, "gmm": Reconstruction}
