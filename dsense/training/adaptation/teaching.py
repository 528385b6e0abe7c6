"""The teacher: a weighted average of every estimate of the speech that is at hand."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from dsense.audio.arrays import AudioArray
from dsense.enhancers.networks import Network
from dsense.inference.cache import CLEAN_WAVEFORM, NOISY_WAVEFORM, BlockInfo, Layer, StoredBlock
from dsense.inference.members import ChannelBlock, channel_blocks
from dsense.inference.runner import Runner
from dsense.inference.signals import Signals
from dsense.model import Model
from dsense.outcome import STACKER
from dsense.tasks.workers import Partitions
from dsense.training.adaptation.separation import Parts, separate

_GUIDES = ("fast", "best")
_SHARPNESS, _LEAST_WEIGHT = 3.0, 0.04  # an error that is 1 dB larger halves the weight


def guides_at_hand() -> dict[str, Model]:
    """The bundled models that run with no download. No member can have their names here."""
    models = {f"bundled {name}": Model.load(name) for name in _GUIDES}
    return {name: model for name, model in models.items() if _is_at_hand(model)}


def _is_at_hand(model: Model) -> bool:
    members = model.pipeline.enhancers.values()
    return all(each.has_weights() for each in members if isinstance(each, Network))


def as_block(samples: NDArray, rate_hz: int) -> ChannelBlock:
    """For (sample,) audio of up to a minute."""
    [[block]] = channel_blocks(AudioArray(samples, rate_hz))
    return block


def listen(
    recording: str,
    model: Model,
    guides: Mapping[str, Model],
    noisy: NDArray,
    clean: NDArray | None,
) -> StoredBlock:
    """Run `model`'s members and the `guides` on (sample,) audio at the model's rate.

    Their outputs are kept in memory, as a store would keep them. A member's failure is raised.
    """
    rate_hz = model.pipeline.stft.sample_rate_hz
    signals = Signals(model, as_block(noisy, rate_hz))
    layers = [Layer("waveform", name) for name in model.pipeline.enhancers]
    arrays = {layer: signals[layer] for layer in (NOISY_WAVEFORM, *layers)}
    arrays |= {Layer("waveform", k): Runner(x).enhance(noisy, rate_hz) for k, x in guides.items()}
    arrays |= {} if clean is None else {CLEAN_WAVEFORM: clean}
    info = BlockInfo(recording, recording, 0, 0, len(noisy), "", fingerprint=recording)
    return StoredBlock(0, info, dict.fromkeys(arrays, 0), partial(_look_up, arrays))


def _look_up(arrays: Mapping[Layer, NDArray], _: StoredBlock, layer: Layer) -> NDArray:
    return arrays[layer]


@dataclass(frozen=True)
class Teacher:
    """`weights` are by the name of a member, of a guide, or `STACKER` for `model`'s own output."""

    model: Model
    weights: Mapping[str, float]

    @classmethod
    def chosen(cls, model: Model, names: Sequence[str], mixtures: Partitions) -> "Teacher":
        """Weigh `names` by their errors on `mixtures` of known speech.

        The best average there would trust the winner alone. But those voices are not the corpus's,
        so one that comes close may be the better on the corpus, and gets nearly as much weight.
        """
        errors = np.diag(error_products(model, names, mixtures))
        weights = errors**-_SHARPNESS / np.sum(errors**-_SHARPNESS)
        weights[weights < min(_LEAST_WEIGHT, weights.max())] = 0
        shares = zip(names, (weights / weights.sum()).tolist(), strict=True)
        return cls(model, {name: share for name, share in shares if share})

    def separate(self, excerpts: Partitions) -> list[Parts]:
        """Split each block of partitions that `listen` filled."""
        return excerpts.sum(_separate, self)[0]


def error_products(model: Model, names: Sequence[str], mixtures: Partitions) -> NDArray:
    """The (name, name) products of the errors, on partitions of blocks with clean speech."""
    return mixtures.sum(_error_products, model, names)[0]


def _estimates(signals: Signals, names: Sequence[str]) -> NDArray:
    """(name, sample)."""
    return np.array(
        [signals.output() if x == STACKER else signals[Layer("waveform", x)] for x in names]
    )


def _error_products(blocks: Iterable[StoredBlock], model: Model, names: Sequence[str]) -> tuple:
    """Every block counts the same, as in a mean of dB."""
    total = np.zeros((len(names), len(names)))
    for signals in (Signals(model, stored=each) for each in blocks):
        errors = _estimates(signals, names).astype(np.float64) - signals.clean_waveform
        products = errors @ errors.T
        total += products / (np.diag(products).min() + 1e-12)
    return (total,)


def _separate(blocks: Iterable[StoredBlock], teacher: Teacher) -> tuple[list[Parts]]:
    weights, parts = np.array(list(teacher.weights.values()), np.float32), []
    for block in blocks:
        signals = Signals(teacher.model, stored=block)
        noisy, estimates = signals.noisy_waveform, _estimates(signals, list(teacher.weights))
        rate_hz = signals.stft.sample_rate_hz
        parts.append(separate(block.info.recording, noisy, estimates, weights, rate_hz))
    return (parts,)
