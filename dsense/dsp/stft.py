"""The short-time Fourier transform and its exact inverse."""

import functools
from typing import Annotated, Literal, Self

import numpy as np
import scipy  # which loads fft only at first use
from numpy.typing import NDArray
from pydantic import Field, model_validator

from dsense.settings import ANY_CASE, Settings


class Stft(Settings):
    """STFT settings. The defaults are from Le Roux, Watanabe & Hershey (2013), section 6.1.

    Frame `t` ends at sample `(t + 1) * hop_samples`. The signal is padded with zeros at both ends,
    so every sample lies in the same number of frames.

    >>> stft, samples = Stft(), np.sin(np.arange(16_000))
    >>> spectrum = stft.analyse(samples)
    >>> spectrum.shape
    (51, 321)
    >>> np.allclose(stft.synthesise(spectrum, len(samples)), samples)
    True
    """

    sample_rate_hz: int = Field(default=16_000, ge=1_000, le=192_000)
    frame_samples: int = Field(default=640, ge=16, le=8_192)
    hop_samples: int = Field(default=320, ge=8)
    window: Annotated[Literal["sine", "hann", "root-hann", "hamming"], ANY_CASE] = "sine"

    @model_validator(mode="after")
    def _frames_overlap_evenly(self) -> Self:
        if self.frame_samples % self.hop_samples or self.hop_samples == self.frame_samples:
            raise ValueError(
                f"frame_samples ({self.frame_samples}) must be a multiple of hop_samples "
                f"({self.hop_samples}), and at least twice as large"
            )
        return self

    @classmethod
    def speech_frames(cls, rate_hz: int) -> Self:
        """Frames of about 40 ms at `rate_hz`. Higher rates than 192 kHz get that rate's frames."""
        rate_hz = min(rate_hz, 192_000)
        hop = scipy.fft.next_fast_len(rate_hz // 50, real=True)
        return cls(sample_rate_hz=rate_hz, frame_samples=2 * hop, hop_samples=hop)

    @property
    def hop_seconds(self) -> float:
        """The time from one frame to the next."""
        return self.hop_samples / self.sample_rate_hz

    @property
    def frequencies_hz(self) -> NDArray:
        """The (frequency,) centre of each bin."""
        return np.arange(self.frame_samples // 2 + 1) * (self.sample_rate_hz / self.frame_samples)

    def count_frames(self, n_samples: int) -> int:
        """Return the number of frames that `analyse` gives for a signal of this length."""
        return -(-(n_samples + self._lead_samples) // self.hop_samples)

    def times_seconds(self, n_frames: int) -> NDArray:
        """Return the (frame,) time of each frame's centre."""
        ends = (np.arange(n_frames) + 1) * self.hop_samples
        return (ends - self.frame_samples / 2) / self.sample_rate_hz

    def analyse(self, samples: NDArray) -> NDArray:
        """Return the complex (frame, frequency) spectrum of (sample,).

        The FFT is not normalised. float32 gives complex64, and float64 gives complex128.
        """
        shape, kind = (self.count_frames(len(samples)), self.frame_samples), samples.dtype
        padded = np.zeros(shape[0] * self.hop_samples + self._lead_samples, kind)
        padded[self._lead_samples :][: len(samples)] = samples
        strides = self.hop_samples * kind.itemsize, kind.itemsize
        frames = np.ndarray(shape, kind, padded, strides=strides)
        return scipy.fft.rfft(frames * _taper(self.window, self.frame_samples).astype(kind))

    def synthesise(self, spectrum: NDArray, n_samples: int) -> NDArray:
        """Invert `analyse`: map (frame, frequency) to (n_samples,)."""
        taper = self.synthesis_taper
        pieces = scipy.fft.irfft(spectrum, self.frame_samples).reshape(len(spectrum), *taper.shape)
        pieces *= taper.astype(pieces.dtype)
        return overlap_add(pieces)[self._lead_samples :][:n_samples]

    @property
    def analysis_taper(self) -> NDArray:
        """The (sample,) window of `analyse`."""
        return _taper(self.window, self.frame_samples)

    @property
    def synthesis_taper(self) -> NDArray:
        """The least-squares synthesis window, cut into hops: (hop, sample)."""
        return _synthesis_taper(self.window, self.frame_samples, self.hop_samples)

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


@functools.cache
def _synthesis_taper(window: str, n_samples: int, hop_samples: int) -> NDArray:
    taper = _taper(window, n_samples).reshape(-1, hop_samples)
    return taper / np.sum(taper**2, axis=0)


def overlap_add(frames: NDArray) -> NDArray:
    """Sum (frame, hop, sample) into one (sample,) signal. Each frame starts one hop later."""
    n_frames, hops_per_frame, hop_samples = frames.shape
    hops = np.zeros((n_frames + hops_per_frame - 1, hop_samples), frames.dtype)
    for shift in range(hops_per_frame):
        hops[shift : shift + n_frames] += frames[:, shift]
    return hops.ravel()


def power(spectrum: NDArray) -> NDArray:
    """Return the squared magnitude of a complex array of any shape."""
    return spectrum.real**2 + spectrum.imag**2
