"""Manifests for Weiss & Ellis's study, which keep one speaker's parts apart.

Usage: one_speaker.py CORPUS MUSIC OUT
"""

import csv
import sys
from pathlib import Path

import soundfile

SPEAKER = "118"
SHARES = {"prior": 80, "test": 40, "train": 78}  # about so many seconds
SEEN = ["babble", "helicopter"]
UNSEEN = ["boat", "construction"]


def main(corpus: Path, music: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    parts: dict[str, list[Path]] = {name: [] for name in SHARES}
    filled = dict.fromkeys(SHARES, 0.0)
    for path in sorted(corpus.glob(f"speech/train/{SPEAKER}_*.flac")):
        name = min(filled, key=filled.get)
        parts[name].append(path)
        filled[name] += soundfile.info(path).duration / SHARES[name]
    for name, paths in parts.items():
        write(out / f"speech-{name}.csv", "speaker", [(path, SPEAKER) for path in paths])
        print(f"{name}: {len(paths)} files, {filled[name] * SHARES[name]:.0f} s")

    def noises(split: str, types: list[str]) -> list[tuple[Path, str]]:
        folder = corpus / "noise" / split
        return [(path, kind) for kind in types for path in sorted(folder.glob(f"{kind}_*.flac"))]

    tunes = [(path, "music") for path in sorted(music.rglob("*.wav"))]
    write(out / "noise-train.csv", "noise_type", noises("train", SEEN))
    write(out / "noise-test.csv", "noise_type", noises("test", SEEN + UNSEEN) + tunes)


def write(path: Path, column: str, rows: list[tuple[Path, str]]) -> None:
    with path.open("w", newline="") as file:
        lines = [(audio.stem, audio.resolve(), label) for audio, label in rows]
        csv.writer(file).writerows([("id", "clean", column), *lines])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
