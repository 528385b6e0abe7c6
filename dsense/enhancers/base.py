"""The interface of an enhancer, and the base class of those that compute a spectral gain."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import USUAL_LEAD_SECONDS
from dsense.dsp.stft import Stft
from dsense.fs.paths import is_path
from dsense.settings import Settings

T = TypeVar("T")

_POWER_FLOOR = 1e-12  # relative to the mean power


@dataclass(frozen=True)
class Segment:
    """The input of an enhancer: read-only float32 (sample,) `samples` at the enhancer's rate."""

    samples: NDArray
    _results: dict[Hashable, Any] = field(default_factory=dict, repr=False, compare=False)

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`. Enhancers that give the same `key` share one result."""
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]

    def spectrum(self, stft: Stft) -> NDArray:
        """Return the complex (frame, frequency) spectrum. It is shared, so do not change it."""
        return self.shared(stft, lambda: stft.analyse(self.samples))


class Enhancer(Settings):
    """A speech enhancer. Its fields are its settings in a pipeline file.

    Increase `version` whenever the same settings give a new output, so that stores recompute it.
    A long recording is cut into blocks. Each block comes with `warm_up_seconds` of earlier audio.
    """

    version: ClassVar[int]
    warm_up_seconds: ClassVar[int] = USUAL_LEAD_SECONDS

    @property
    @abstractmethod
    def rate_hz(self) -> int:
        """The sample rate that `enhance` takes and returns. dsense resamples to and from it."""

    @abstractmethod
    def enhance(self, segment: Segment) -> NDArray:
        """Return the enhanced (sample,) audio, with the length, timing and scale of the input."""

    def check(self) -> None:
        """Raise `DsenseError` if something is missing. This is called before any work starts."""

    def files(self) -> dict[str, Path]:
        """Return the settings that name a file. A saved model holds a copy of each file."""
        return {key: value for key, value in self if is_path(value)}

    def identity(self) -> dict[str, Any]:
        """Return all that the output depends on, apart from the audio, as JSON values."""
        return {"version": self.version, **self.model_dump(mode="json")}


class SpectralEnhancer(Enhancer):
    """An enhancer that scales each time-frequency bin of its own STFT."""

    @property
    @abstractmethod
    def stft(self) -> Stft:
        """The STFT that the enhancer works in. It also sets the sample rate."""

    @property
    def rate_hz(self) -> int:
        return self.stft.sample_rate_hz

    @abstractmethod
    def mask(self, segment: Segment) -> NDArray:
        """Return the (frame, frequency) amplitude gain of each bin. It may exceed 1."""

    def enhance(self, segment: Segment) -> NDArray:
        masked = segment.spectrum(self.stft) * self.mask(segment).astype(np.float32, copy=False)
        return self.stft.synthesise(masked, len(segment.samples))


class GainEnhancer(SpectralEnhancer):
    """An enhancer that computes a gain from the noisy power spectrum.

    >>> class Halve(GainEnhancer):
    ...     version: ClassVar[int] = 1
    ...     stft: ClassVar[Stft] = Stft()
    ...
    ...     def gain(self, noisy_power, segment):
    ...         return np.full_like(noisy_power, 0.5)
    >>> Halve().enhance(Segment(np.ones(3, np.float32))).round(2)
    array([0.5, 0.5, 0.5], dtype=float32)
    """

    @abstractmethod
    def gain(self, noisy_power: NDArray, segment: Segment) -> NDArray:
        """Map (frame, frequency) power to an amplitude gain of the same shape.

        The power is float32 and positive, and its mean is 1 at any input level. Frames of digital
        silence are left out, because they would ruin a noise estimate. Do not change the array:
        all members with the same STFT share it.
        """

    def mask(self, segment: Segment) -> NDArray:
        spectrum = segment.spectrum(self.stft)
        has_sound, powers = segment.shared((_powers, self.stft), lambda: _powers(spectrum))
        if has_sound.all():
            return self.gain(powers, segment)
        mask = np.zeros(spectrum.shape, np.float32)
        if has_sound.any():
            mask[has_sound] = self.gain(powers, segment)
        return mask


def _powers(spectrum: NDArray) -> tuple[NDArray, NDArray]:
    """Which frames have sound, and the power of those frames, with a mean of 1."""
    powers = np.abs(spectrum, dtype=np.float32)
    powers /= powers.max() or 1  # or the square of very faint audio would be 0
    powers *= powers
    frame_powers = np.einsum("tf->t", powers)  # twice as fast as `sum`
    has_sound = frame_powers > 0
    powers = powers if has_sound.all() else powers[has_sound]
    powers *= powers.size / (frame_powers.sum() or 1)
    if powers.min(initial=1) < _POWER_FLOOR:  # the check is much faster than the clipping
        np.maximum(powers, _POWER_FLOOR, out=powers)
    return has_sound, powers
