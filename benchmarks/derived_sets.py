"""Sets for the judge that are made from others.

    python benchmarks/derived_sets.py average OUT FOLDER...
    python benchmarks/derived_sets.py conditions OUT PAIRS
    python benchmarks/derived_sets.py deepfilternet OUT NOISY
    python benchmarks/derived_sets.py long FILE PAIRS MINUTES RATE CHANNELS

`average` is the plain mean of some enhancers' outputs. `conditions` takes the first 120 of the
benchmark's PAIRS and writes OUT/noisy/CONDITION/ and OUT/clean/: remixed at higher SNRs, with no
noise, as they are, and 30 dB quieter. `long` repeats their noisy side into one file. All are
16-bit.

`deepfilternet` runs DeepFilterNet3 as a peer. It scores better on 16 kHz audio if the empty band
above 8.5 kHz is filled with faint noise, so it gets that advantage.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
from scipy import signal

import dsense

RATE_HZ = 16_000
N_PAIRS = 120
SNRS_DB = (12, 15, 20, 25, 30)


def write(path: Path, samples: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, RATE_HZ, "PCM_16")


def average(out: Path, *folders: Path) -> None:
    for path in folders[0].glob("*.flac"):
        outputs = [soundfile.read(folder / path.name)[0] for folder in folders]
        write(out / path.name, np.mean(outputs, axis=0))


def conditions(out: Path, pairs: Path) -> None:
    for path in sorted((pairs / "clean").glob("*.flac"))[:N_PAIRS]:
        clean, noisy = (soundfile.read(pairs / side / path.name)[0] for side in ("clean", "noisy"))
        noise = (noisy - clean) * np.linalg.norm(clean) / np.linalg.norm(noisy - clean)
        inputs = {f"snr{snr_db}": clean + noise * 10 ** (-snr_db / 20) for snr_db in SNRS_DB}
        inputs |= {"clean": clean, "usual": noisy, "quiet": noisy * 10 ** (-30 / 20)}
        write(out / "clean" / path.name, clean)
        for condition, samples in inputs.items():
            write(out / "noisy" / condition / path.name, samples)


def deepfilternet(out: Path, noisy: Path) -> None:
    model, rng = dsense.load(enhancer="deepfilternet3"), np.random.default_rng(0)
    high_pass = signal.butter(12, 8_500, "high", fs=48_000, output="sos")
    out.mkdir(parents=True, exist_ok=True)
    for path in sorted(noisy.glob("*.flac")):
        samples, rate_hz = soundfile.read(path)
        wide = soxr.resample(samples, rate_hz, 48_000)
        if rate_hz <= RATE_HZ:
            wide += signal.sosfilt(high_pass, rng.normal(0, 1e-3, len(wide)))
        output = soxr.resample(model.enhance(wide, 48_000), 48_000, rate_hz)
        soundfile.write(out / path.name, output, rate_hz, "PCM_24")


def long(out: Path, pairs: Path, *numbers: Path) -> None:
    minutes, rate_hz, channels = (int(each.name) for each in numbers)
    paths, left = itertools.cycle(sorted(pairs.glob("noisy/*.flac"))), 60 * minutes * rate_hz
    with soundfile.SoundFile(out, "w", rate_hz, channels, "PCM_16") as file:
        while left:
            samples = soxr.resample(soundfile.read(next(paths))[0], RATE_HZ, rate_hz)[:left]
            file.write(np.outer(samples, np.linspace(0.9, 0.4, channels)))
            left -= len(samples)


if __name__ == "__main__":
    sets = {each.__name__: each for each in (average, conditions, deepfilternet, long)}
    sets[sys.argv[1]](*map(Path, sys.argv[2:]))
