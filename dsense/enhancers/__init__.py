"""dsense's own enhancers, by the names that pipelines use."""

from dsense.enhancers.base import Enhancer, Segment
from dsense.enhancers.mask_members import Pitch, TrainedRvm
from dsense.enhancers.mmse import LogMmse, Mmse
from dsense.enhancers.networks import Dtln, Gtcrn, UlUnas
from dsense.enhancers.networks.deepfilternet import DeepFilterNet3
from dsense.enhancers.omlsa import OmLsa
from dsense.enhancers.vts import IndirectVts, Vts

__all__ = ["ENHANCERS", "Enhancer", "Segment"]

ENHANCERS: dict[str, type[Enhancer]] = {
    "mmse": Mmse,
    "logmmse": LogMmse,
    "omlsa": OmLsa,
    "vts": Vts,
    "indirect-vts": IndirectVts,
    "pitch": Pitch,
    "rvm": TrainedRvm,
    "gtcrn": Gtcrn,
    "ulunas": UlUnas,
    "dtln": Dtln,
    "deepfilternet3": DeepFilterNet3,
}
