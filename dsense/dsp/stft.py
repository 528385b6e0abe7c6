"""The short-time Fourier transform and its exact inverse."""

import functools
from typing import Annotated, Literal, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pydantic import Field, model_validator
from scipy import fft

from dsense.settings import ANY_CASE, Settings


class Stft(Settings):
    """Framing; defaults from Le Roux, Watanabe & Hershey (2013), section 6.1.

    Frame `t` ends at sample `(t + 1) * hop_samples`, and zeros stand outside the signal, so every
    sample lies in the same number of frames.
    """

    sample_rate_hz: int = Field(default=16_000, ge=1_000, le=192_000)
    frame_samples: int = Field(default=640, ge=16, le=8_192)
    hop_samples: int = Field(default=320, ge=8)
    window: Annotated[Literal["sine", "hann", "root-hann", "hamming"], ANY_CASE] = "sine"

    @model_validator(mode="after")
    def _frames_overlap_evenly(self) -> Self:
        if self.frame_samples % self.hop_samples or self.hop_samples == self.frame_samples:
            raise ValueError(
                f"frame_samples ({self.frame_samples}) must be two or more whole hops "
                f"(hop_samples = {self.hop_samples})"
            )
        return self

    @property
    def hop_seconds(self) -> float:
        return self.hop_samples / self.sample_rate_hz

    @property
    def frequencies_hz(self) -> NDArray:
        return np.arange(self.frame_samples // 2 + 1) * (self.sample_rate_hz / self.frame_samples)

    def count_frames(self, n_samples: int) -> int:
        return -(-(n_samples + self._lead_samples) // self.hop_samples)

    def times_seconds(self, n_frames: int) -> NDArray:
        """(frame,) centre of each frame."""
        ends = (np.arange(n_frames) + 1) * self.hop_samples
        return (ends - self.frame_samples / 2) / self.sample_rate_hz

    def analyse(self, samples: NDArray, unit: float = 1) -> NDArray:
        """Map (sample,) over `unit` to an unscaled complex (frame, frequency), as precisely."""
        length = (self.count_frames(len(samples)) - 1) * self.hop_samples + self.frame_samples
        padded = np.zeros(length, samples.dtype)
        np.divide(samples, unit, out=padded[self._lead_samples :][: len(samples)])
        frames = sliding_window_view(padded, self.frame_samples)[:: self.hop_samples]
        return fft.rfft(frames * _taper(self.window, self.frame_samples).astype(samples.dtype))

    def synthesise(self, spectrum: NDArray, n_samples: int, unit: float = 1) -> NDArray:
        """Map (frame, frequency) to (sample,) times `unit`, by least-squares overlap-add."""
        taper = self.synthesis_taper * unit
        pieces = fft.irfft(spectrum, self.frame_samples).reshape(len(spectrum), *taper.shape)
        pieces *= taper.astype(pieces.dtype)
        hops = np.zeros((len(spectrum) + len(taper) - 1, self.hop_samples), pieces.dtype)
        for shift in range(len(taper)):
            hops[shift : shift + len(spectrum)] += pieces[:, shift]
        return hops.ravel()[self._lead_samples : self._lead_samples + n_samples]

    @property
    def synthesis_taper(self) -> NDArray:
        """(hop, sample in it) weights that make a frame's overlap-add exact."""
        taper = _taper(self.window, self.frame_samples).reshape(-1, self.hop_samples)
        return taper / np.sum(taper**2, axis=0)

    @property
    def _lead_samples(self) -> int:
        return self.frame_samples - self.hop_samples


@functools.cache
def _taper(window: str, n_samples: int) -> NDArray:
    position = np.arange(n_samples)
    if window == "sine":
        return np.sin(np.pi * (position + 0.5) / n_samples)
    level = 0.54 if window == "hamming" else 0.5
    taper = level - (1 - level) * np.cos(2 * np.pi * position / n_samples)
    return np.sqrt(taper) if window == "root-hann" else taper


def power(spectrum: NDArray) -> NDArray:
    """Squared magnitude, of any shape."""
    return spectrum.real**2 + spectrum.imag**2
