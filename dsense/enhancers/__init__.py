"""The enhancers that a pipeline can name."""

from dsense.enhancers.base import Enhancer, Segment
from dsense.enhancers.mmse import LogMmse, Mmse
from dsense.enhancers.omlsa import OmLsa
from dsense.enhancers.vts import IndirectVts, Vts

__all__ = ["ENHANCERS", "Enhancer", "Segment"]

ENHANCERS: dict[str, type[Enhancer]] = {
    "mmse": Mmse,
    "logmmse": LogMmse,
    "omlsa": OmLsa,
    "vts": Vts,
    "indirect-vts": IndirectVts,
}
