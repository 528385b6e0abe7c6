"""Training audio as the workers keep it, and batches of clips drawn from it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # which loads optimize only at first use
import soxr
from numpy.random import Generator
from numpy.typing import NDArray

from dsense.dsp.levels import rms
from dsense.dsp.stft import Stft
from dsense.stackers.base import Arrays, Spectra
from dsense.stackers.fusion.rumble import RUMBLE_HZ, conditioned

_CLIP_SECONDS = 3
_CLIPS_PER_BATCH = 6
_SHARE_WITH_ABSENCES = 0.12
_SHARE_REHEARSED = 0.2
_LEAST_WEIGHT = 1e-3
_LARGEST_SAMPLE = 1e4  # times the mixture's RMS; float16 ends at 65,504


class Batch(NamedTuple):
    """`samples` is (clip, signal, sample): the clean speech, the mixture without its rumble, the
    mixture, then each member. `present` is bool (clip, algorithm)."""

    samples: NDArray
    present: NDArray


def draw_present(member_weights: NDArray, rng: Generator) -> NDArray:
    """Bool (algorithm,). Some clips lack members, as files do when one fails."""
    present = np.ones(len(member_weights), bool)
    if rng.random() < _SHARE_WITH_ABSENCES:
        present = rng.random(len(present)) < 0.6
        present[rng.choice(len(present), p=member_weights / member_weights.sum())] = True
    return present


@dataclass(frozen=True)
class Clips:
    """`samples` is float16 (signal, sample): the clean speech, the mixture, then each member.

    Blocks lie end to end, each scaled so that its mixture has unit power, and stop at `ends`.
    """

    samples: NDArray
    ends: NDArray

    @classmethod
    def of(cls, blocks: Iterable[Spectra]) -> "Clips":
        pieces = []
        for block in blocks:
            signals = np.vstack([block.clean_waveform, block.noisy_waveform, block.waveforms])
            scaled = np.clip(signals / rms(block.noisy_waveform), -_LARGEST_SAMPLE, _LARGEST_SAMPLE)
            pieces.append(scaled.astype(np.float16))
        return cls(np.hstack(pieces), np.cumsum([each.shape[1] for each in pieces]))

    def __sizeof__(self) -> int:  # so that workers know when to spill
        return self.samples.nbytes

    def batches(
        self, stft: Stft, fixed: Arrays, speed_jitter: float, rng: Generator
    ) -> Iterator[Batch]:
        """Without end, for a model with the `fixed` arrays. Half of the clips are up to
        `speed_jitter` faster or slower, which makes new voices without running a member again."""
        n_samples = round(_CLIP_SECONDS / stft.hop_seconds) * stft.hop_samples
        while True:
            clips = []
            for _ in range(_CLIPS_PER_BATCH):
                if speed_jitter and rng.random() < 0.5:
                    speed = 1 + rng.uniform(-speed_jitter, speed_jitter)
                    drawn = self._draw(math.ceil(speed * n_samples) + 2, rng)
                    signals = soxr.resample(drawn.T, speed, 1, "MQ")[:n_samples].T
                else:
                    signals = self._draw(n_samples, rng)
                if RUMBLE_HZ in fixed and rng.random() < _SHARE_REHEARSED:
                    self._rehearse(signals, stft.sample_rate_hz, rng)
                inputs = conditioned(signals[1], signals[2:], stft.sample_rate_hz, fixed)
                clips.append((np.stack([signals[0], *inputs]), draw_present(fixed["trust"], rng)))
            yield Batch(*map(np.stack, zip(*clips, strict=True)))

    def _rehearse(self, signals: NDArray, rate_hz: int, rng: Generator) -> None:
        """Put a voice that few corpora have into a (signal, sample) clip, so that a model that has
        learned to keep such voices does not forget them. The members' outputs are only imitated."""
        from dsense.simulate.effects import reverberant  # slow to import
        from dsense.simulate.voices import in_any_manner

        n_samples, kind = signals.shape[1], rng.choice(4, p=[0.55, 0.15, 0.15, 0.15])
        start = rng.integers(n_samples // 2) * rng.integers(2)
        turn = signals[:, start:]
        speech, noise = turn[0].copy(), (turn[1] - turn[0]) * 10 ** rng.uniform(-2.5, -0.7)
        if kind == 1:  # a quiet talker
            turn *= 10 ** rng.uniform(-2, -0.5)
            return
        if kind == 2:
            other = self._draw(len(speech), rng)[0]
            voice = speech + other * 10 ** rng.uniform(-0.8, 0)
        elif kind == 3:
            voice = reverberant(speech, rate_hz, rng, 2.5, (-12, 6))
            voice *= rms(speech) / rms(voice)
        else:
            voice = in_any_manner(speech, rate_hz, rng) * rms(speech)
        turn[0], turn[1] = voice, voice + noise
        turn[2:] = turn[1] * 10 ** rng.uniform(-1.3, 0, (len(turn) - 2, 1))

    def _draw(self, n_samples: int, rng: Generator) -> NDArray:
        """float32 (signal, n_samples) from one block. Its two ends come up as often as the rest."""
        block = np.searchsorted(self.ends, rng.integers(self.ends[-1]), side="right")
        first, stop = self.ends[block - 1] if block else 0, self.ends[block]
        start = rng.integers(first - n_samples // 3, max(stop - 2 * n_samples // 3, first))
        start = max(min(start, stop - n_samples), first)
        clip = self.samples[:, start : min(start + n_samples, stop)].astype(np.float32)
        return np.pad(clip, ((0, 0), (0, n_samples - clip.shape[1])))


def error_products(clips: Clips) -> tuple[NDArray]:
    """(algorithm, algorithm) sums of products of the members' errors."""
    errors = clips.samples[2:].astype(np.float64) - clips.samples[0]
    return (errors @ errors.T,)


def best_average(products: NDArray) -> NDArray:
    """(algorithm,) positive weights of the members' average that has the least error."""
    ridge = np.diag(1e-3 * np.diag(products) + 1e-9)
    root = np.linalg.cholesky(products + ridge)
    weights, _ = scipy.optimize.nnls(root.T, np.linalg.solve(root, np.ones(len(products))))
    return np.maximum(weights / weights.sum(), _LEAST_WEIGHT).astype(np.float32)
