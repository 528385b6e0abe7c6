"""Training examples that are mixed on the fly, so that no store limits their number."""

import csv
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
from numpy.random import Generator
from numpy.typing import NDArray

from dsense.audio.arrays import AudioArray
from dsense.dsp.levels import rms
from dsense.dsp.resampling import resample
from dsense.dsp.stft import power
from dsense.inference.members import channel_blocks
from dsense.inference.signals import Signals
from dsense.inference.top_band import TopBand
from dsense.model import Model
from dsense.simulate.scenes import Pool, Scenes
from dsense.stackers.base import Arrays
from dsense.stackers.fusion.rumble import conditioned, without_rumble

SCENE_SECONDS = 6
_WIDE_ADVANTAGE = 8  # at a high rate, sounds that fill the band are drawn this much more often


def read_scenes(folder: Path, rate_hz: int, held_out: bool = False) -> Scenes:
    """Decode the sounds that `folder`/sounds.csv lists, either those `held_out` or the others.

    Its columns are `file`, `kind` (speech, noise or room), `name` (the speaker's, for speech), and
    `wide` and `held_out`, which are 0 or 1.
    """
    with (folder / "sounds.csv").open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if int(row["held_out"]) == held_out]

    def read(row: dict[str, str]) -> NDArray:
        samples, own_hz = soundfile.read(folder / row["file"], dtype="float32")
        return resample(samples, own_hz, rate_hz)

    def pool(rows: Sequence[dict[str, str]]) -> Pool:
        with ThreadPoolExecutor() as threads:
            sounds = list(threads.map(read, rows))
        totals = Counter[str]()
        for row, sound in zip(rows, sounds, strict=True):
            totals[row["name"]] += len(sound)
        # A speaker with four times the audio is drawn only twice as often.
        chances = np.array(list(map(len, sounds))) / np.sqrt([totals[x["name"]] for x in rows])
        if rate_hz > 16_000:
            chances *= [_WIDE_ADVANTAGE if int(row["wide"]) else 1 for row in rows]
        return Pool(sounds, chances / chances.sum())

    speech, noises, rooms = (
        pool([row for row in rows if row["kind"] == kind]) for kind in ("speech", "noise", "room")
    )
    return Scenes(speech, noises, rooms, rate_hz)


def fusion_example(scenes: Scenes, model: Model, fixed: Arrays, rng: Generator) -> NDArray:
    """Float16 (signal, sample), as in a `Batch`, for `model`'s members and the `fixed` arrays."""
    rate_hz = scenes.rate_hz
    noisy, clean = _audible_scene(scenes, rng)
    inputs = conditioned(noisy, _signals(model, noisy, rate_hz).waveforms, rate_hz, fixed)
    signals = np.vstack([without_rumble(clean, rate_hz, fixed), *inputs])
    return np.clip(signals / rms(inputs[0]), -1e4, 1e4).astype(np.float16)


def top_band_example(scenes: Scenes, model: Model, rng: Generator) -> NDArray:
    """Float32 (frame, column): the top band's features, then three sums for each of its bands.

    Those are the power of the mixture, its product with the speech, and the power of the speech.
    They give the error of any gain. They are relative to the speech's power over the whole band.
    """
    rate_hz, own_hz = model.pipeline.stft.sample_rate_hz, scenes.rate_hz
    sides = _audible_scene(scenes, rng)
    if rng.random() < 0.2:  # as if it had been recorded at a lower rate
        lower_hz = int(rng.choice([16_000, 22_050, 24_000, 32_000, 44_100]))
        noisy, clean = (resample(resample(x, own_hz, lower_hz), lower_hz, own_hz) for x in sides)
        sides = noisy[: len(sides[0])], clean[: len(sides[0])]
    signals = _signals(model, sides[0], own_hz)
    top = TopBand([signals.noisy_waveform], rate_hz, sides[:1], own_hz)
    mixture = top.spectrum(0)
    speech = TopBand([resample(sides[1], own_hz, rate_hz)], rate_hz, sides[1:], own_hz).spectrum(0)
    sums = [top.bands(x) for x in (power(mixture), (mixture * speech.conj()).real, power(speech))]
    level = rms(sides[1]) ** 2 + 1e-3 * rms(signals.noisy_waveform) ** 2
    return np.hstack([top.features([signals.output()]), *(x / level for x in sums)], dtype="f4")


def _audible_scene(scenes: Scenes, rng: Generator) -> tuple[NDArray, NDArray]:
    """(noisy, clean), drawn again if an excerpt fell on digital silence."""
    while True:
        noisy, clean = scenes.draw(SCENE_SECONDS * scenes.rate_hz, rng)
        if 1e-4 < rms(noisy) < 1e4:
            return noisy, clean


def _signals(model: Model, noisy: NDArray, rate_hz: int) -> Signals:
    [[block]] = channel_blocks(AudioArray(noisy, rate_hz))
    return Signals(model, block)
