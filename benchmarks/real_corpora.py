"""What length, rate and bandwidth do to the default model's output.

    python benchmarks/real_corpora.py PAIRS FULL_BAND WORK

PAIRS is the benchmark's test set, and FULL_BAND a folder of clean speech at 48 kHz.
"""

import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
from scipy import signal

import dsense
from dsense.metrics.distortion import sdr

RATE_HZ, WIDE_HZ = 16_000, 48_000
HISS_DBFS = (-60, -45, -30)


def enhanced(work: Path, signals: list[np.ndarray], rate_hz: int) -> list[np.ndarray]:
    (work / "in").mkdir(parents=True, exist_ok=True)
    for number, samples in enumerate(signals):
        soundfile.write(work / f"in/{number}.wav", samples, rate_hz, "FLOAT")
    assert not dsense.enhance(work / "in", work / "out", progress=False).failures
    return [soundfile.read(work / f"out/{number}.wav")[0] for number in range(len(signals))]


def mean_sdr(cleans: list[np.ndarray], outputs: list[np.ndarray]) -> float:
    pairs = zip(cleans, outputs, strict=True)
    return float(np.mean([sdr(clean, output[None, : len(clean)]) for clean, output in pairs]))


def lengths(work: Path, cleans: list[np.ndarray], noisies: list[np.ndarray]) -> None:
    ends = np.cumsum([len(each) for each in noisies])
    count = int(np.searchsorted(ends, 600 * RATE_HZ))
    [whole] = enhanced(work / "whole", [np.concatenate(noisies[:count])], RATE_HZ)
    pieces = enhanced(work / "pieces", noisies[:count], RATE_HZ)
    for title, outputs in (
        ("in pieces", pieces),
        ("as one file", np.split(whole, ends[: count - 1])),
    ):
        print(f"{count} mixtures, 10 minutes, {title}: {mean_sdr(cleans[:count], outputs):.2f} dB")


def rates(work: Path, cleans: list[np.ndarray], noisies: list[np.ndarray]) -> None:
    for rate_hz in (RATE_HZ, WIDE_HZ):
        copies = [np.pad(soxr.resample(each, RATE_HZ, rate_hz), (0, 3)) for each in noisies]
        outputs = enhanced(work / str(rate_hz), copies, rate_hz)
        score = mean_sdr(cleans, [soxr.resample(each, rate_hz, RATE_HZ) for each in outputs])
        print(f"{len(cleans)} mixtures at {rate_hz} Hz: {score:.2f} dB")


def top_band(work: Path, speech: list[np.ndarray]) -> None:
    high_pass = signal.butter(12, 8_000, "high", fs=WIDE_HZ, output="sos")

    def changes_db(inputs: list[np.ndarray], name: str, span: slice) -> np.ndarray:
        sides = enhanced(work / name, inputs, WIDE_HZ), inputs
        after, before = ([signal.sosfilt(high_pass, x)[span].var() for x in side] for side in sides)
        return 10 * np.log10(np.divide(after, before))

    worst = changes_db(speech, "clean", slice(None)).min()
    print(f"{len(speech)} clean files, above 8 kHz: at worst {worst:+.2f} dB")
    rng, paused = np.random.default_rng(0), [np.pad(each, WIDE_HZ // 2) for each in speech]
    for level in HISS_DBFS:
        hisses = (
            signal.sosfilt(high_pass, rng.normal(0, 10 ** (level / 20), len(x))) for x in paused
        )
        noisy = [x + hiss for x, hiss in zip(paused, hisses, strict=True)]
        worst = changes_db(noisy, f"hiss{level}", slice(WIDE_HZ // 2)).max()
        print(f"hiss above 8 kHz at {level} dBFS, in a pause: at worst {worst:+.1f} dB")


def main(pairs: Path, full_band: Path, work: Path) -> None:
    cleans, noisies = (
        [soundfile.read(path)[0] for path in sorted(pairs.glob(f"{side}/*.flac"))]
        for side in ("clean", "noisy")
    )
    lengths(work, cleans, noisies)
    rates(work, cleans, noisies)
    top_band(work, [soundfile.read(path)[0] for path in sorted(full_band.glob("*_*.wav"))])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
