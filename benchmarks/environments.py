"""Make corpora of one environment each, for benchmarks/adaptation.py.

    python benchmarks/environments.py test OUT ../shared
    python benchmarks/environments.py tuning OUT WORK/sounds

`test` uses the test splits. `tuning` uses the training sounds that the bundled models never heard,
from `scripts/rebuild_models.py WORK gather`. Each corpus has `adapt/` and `score/`, and each of
those has `noisy/` and `clean/`. The two share their speakers, but no sentence and no stretch of
noise. The SNRs are from 0 to 15 dB.
"""

import argparse
import csv
import io
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
from scipy import signal

MINUTES, SCORED_FILES, LONGEST_SECONDS = 15, 40, 8
SCORED_SHARE_OF_NOISE = 0.3


class Environment(NamedTuple):
    """A sound is used if its name has one of the words in `voices`, `noises` or `room`."""

    voices: str
    noises: str
    rate_hz: int = 16_000
    room: str = ""


SPLITS = {
    "test": {
        "kitchen": Environment("gcompris emodb speechocean", "kitchen-", 48_000),
        "vehicle": Environment("speech/test", "boat_ helicopter_ railway_ /train_ /traffic_"),
        "calls": Environment("speech/test", "construction_ /keyboard cafe_", 8_000),
        "hall": Environment("speech/test", "/crowd babble_", room="spokanewomansclub"),
        "music": Environment("gcompris emodb speechocean", "music-"),
    },
    "tuning": {
        "forest": Environment("librispeech gcompris", "rainforest rooster"),
        "calls": Environment("librispeech speechocean", "clock machine Blacksmith fridge", 8_000),
        "hall": Environment("librispeech speechocean", "babble", room="occc-theater"),
        "music": Environment("librispeech gcompris speechocean", "macroform"),
    },
}


def table(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def sounds_of(split: str, source: Path) -> list[tuple[str, str, Path]]:
    """Each sound's kind, name and file."""
    if split == "tuning":
        rows = (row for row in table(source / "sounds.csv") if row["held_out"] == "1")
        return [(row["kind"], row["name"], source / row["file"]) for row in rows]
    return [
        (row["kind"], row["path"], source / corpus / row["path"])
        for corpus in ("corpus", "corpus-world")
        for row in table(source / corpus / "manifest.csv")
        if row["split"] == "test"
    ]


def read(sounds, kind: str, words: str, rate_hz: int) -> list[np.ndarray]:
    paths = (x for its, name, x in sounds if its == kind and any(w in name for w in words.split()))
    return [soxr.resample(*soundfile.read(path, dtype="float32"), rate_hz) for path in paths]


def over_the_line(clean: np.ndarray, noisy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both are cut to the telephone band, and the mixture is coded as G.711."""
    band, file = signal.butter(4, (300, 3400), "band", fs=8_000, output="sos"), io.BytesIO()
    soundfile.write(file, signal.sosfilt(band, noisy).clip(-1, 1), 8_000, "ULAW", format="WAV")
    return signal.sosfilt(band, clean), soundfile.read(io.BytesIO(file.getvalue()))[0]


def write_corpus(folder: Path, environment: Environment, sounds) -> None:
    rate_hz, rng = environment.rate_hz, np.random.default_rng(zlib.crc32(folder.name.encode()))
    sentences = [
        piece
        for voice in read(sounds, "speech", environment.voices, rate_hz)
        for piece in np.array_split(voice, -(-len(voice) // (LONGEST_SECONDS * rate_hz)))
    ]
    sentences = [sentences[each] for each in rng.permutation(len(sentences))]
    noises = [x / x.std() for x in read(sounds, "noise", environment.noises, rate_hz)]
    halves = [np.split(x, [int(SCORED_SHARE_OF_NOISE * len(x))]) for x in noises]
    rooms = read(sounds, "room", environment.room, rate_hz)
    scored, others = sentences[:SCORED_FILES], []
    while sum(map(len, others)) < MINUTES * 60 * rate_hz:
        others.append(sentences[SCORED_FILES + len(others) % (len(sentences) - SCORED_FILES)])
    for half, (part, spoken) in enumerate({"score": scored, "adapt": others}.items()):
        ambience = np.concatenate([each[half] for each in halves])
        for number, clean in enumerate(spoken):
            for room in rooms:  # the room stays in the reference, since it is not noise
                clean = signal.fftconvolve(clean, room[np.abs(room).argmax() :])[: len(clean)]
            noise = ambience.take(rng.integers(len(ambience)) + np.arange(len(clean)), mode="wrap")
            noisy = clean + noise * clean.std() / noise.std() * 10 ** (-rng.uniform(0, 15) / 20)
            gain = rng.uniform(0.2, 0.8) / np.abs(noisy).max()
            pair = clean * gain, noisy * gain
            pair = over_the_line(*pair) if rate_hz == 8_000 else pair
            for side, samples in zip(("clean", "noisy"), pair, strict=True):
                (folder / part / side).mkdir(parents=True, exist_ok=True)
                soundfile.write(folder / part / side / f"{number:03}.flac", samples, rate_hz)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("split", choices=SPLITS)
    parser.add_argument("out", type=Path)
    parser.add_argument("source", type=Path)
    args = parser.parse_args()
    sounds = sounds_of(args.split, args.source)
    for name, environment in SPLITS[args.split].items():
        write_corpus(args.out / name, environment, sounds)


if __name__ == "__main__":
    main()
