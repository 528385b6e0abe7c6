"""What an enhancer is, and the frame that the classical ones share."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import USUAL_LEAD_SECONDS
from dsense.dsp.stft import Stft, power
from dsense.fs.paths import is_path
from dsense.settings import Settings

T = TypeVar("T")

_POWER_FLOOR = 1e-12  # of the mean cell


@dataclass(frozen=True)
class Segment:
    """What an enhancer is given: read-only float32 (sample,) `samples`, at its own rate."""

    samples: NDArray
    _results: dict[Hashable, Any] = field(default_factory=dict, repr=False, compare=False)

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Do a piece of work once for all the enhancers that need it on this segment."""
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]


class Enhancer(Settings):
    """A denoiser and its settings.

    Raise `version` whenever the output changes for the same settings: stores recompute on it.
    `warm_up_seconds` is how much earlier audio it gets before each block of a long recording.
    """

    version: ClassVar[int]
    warm_up_seconds: ClassVar[int] = USUAL_LEAD_SECONDS

    @property
    @abstractmethod
    def rate_hz(self) -> int: ...

    @abstractmethod
    def enhance(self, segment: Segment) -> NDArray:
        """Map the segment's (sample,) to (sample,), keeping length, timing and scale."""

    def check(self) -> None:
        """Raise `DsenseError`, before any work, if something that it needs is missing."""

    def files(self) -> dict[str, Path]:
        """The settings that name a file; a saved model takes a copy of each."""
        return {key: value for key, value in self if is_path(value)}

    def identity(self) -> dict[str, Any]:
        """Everything but the audio that the output depends on, as JSON values."""
        return {"version": self.version, **self.model_dump(mode="json")}


class SpectralEnhancer(Enhancer):
    """An enhancer that scales each cell of an STFT of its own."""

    @property
    @abstractmethod
    def stft(self) -> Stft: ...

    @property
    def rate_hz(self) -> int:
        return self.stft.sample_rate_hz


class GainEnhancer(SpectralEnhancer):
    """One that needs only the noisy power."""

    @abstractmethod
    def gain(self, noisy_power: NDArray, segment: Segment) -> NDArray:
        """Map (frame, frequency) power to an amplitude gain of the same shape.

        The power is float32, positive, averages 1 whatever the input's level, and has no
        frames of digital silence, which would collapse a noise estimate. Leave it as it is: the
        members with the same STFT share it.
        """

    def enhance(self, segment: Segment) -> NDArray:
        samples = segment.samples.astype(np.float32, copy=False)
        peak = float(max(samples.max(initial=0), -samples.min(initial=0)))
        if peak == 0:
            return segment.samples.copy()
        spectrum, sounding, cells = segment.shared(
            (_analysed, self.stft), lambda: _analysed(samples, peak, self.stft)
        )
        gain = self.gain(cells, segment)
        if len(gain) < len(spectrum):
            gain, of_sounding = np.zeros(spectrum.shape, gain.dtype), gain
            gain[sounding] = of_sounding
        masked = spectrum * gain.astype(np.float32, copy=False)
        return self.stft.synthesise(masked, len(samples), peak)


def _analysed(samples: NDArray, peak: float, stft: Stft) -> tuple[NDArray, NDArray, NDArray]:
    """The spectrum, which of its frames have sound, and their power as a share of its mean."""
    spectrum = stft.analyse(samples, peak)
    cells = power(spectrum)
    frame_powers = np.einsum("tf->t", cells)  # twice as quick as `sum`
    sounding = frame_powers > 0
    cells = cells if sounding.all() else cells[sounding]
    cells *= cells.size / frame_powers.sum()
    if cells.min() < _POWER_FLOOR:  # far quicker to find out than to mend
        np.maximum(cells, _POWER_FLOOR, out=cells)
    return spectrum, sounding, cells
