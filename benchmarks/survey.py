"""Measure each column of `dsense survey` against the truth, and its time against `enhance`.

    python benchmarks/survey.py SHARED WORK PAIRS...

Each of PAIRS is a folder with noisy/ and clean/. SHARED gives the test splits' noises and rooms.
The files that this makes go into WORK. The exit status is 1 if a target is missed.
"""

import argparse
import csv
import functools
import io
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import soundfile
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import signal
from scipy.stats import spearmanr

import dsense
from dsense.cluster.cluster import Cluster
from dsense.simulate.labelled import c50_db, speech_frames

Case = tuple[NDArray, int, dict]
"""(sample,), its rate, and what is true of it."""

CODECS = {"libmp3lame": "mp3", "aac": "mp4", "libopus": "opus"}
NOISES = {"music": "music", "babble and crying": "babble|cafe|crowd|baby"}


class Pair(NamedTuple):
    clean: NDArray
    noise: NDArray
    rate_hz: int

    def at(self, snr_db: float) -> NDArray:
        return self.clean + self.noise * self.clean.std() / self.noise.std() / 10 ** (snr_db / 20)


def read_pairs(folder: Path, count: int) -> list[Pair]:
    pairs = []
    for path in sorted(folder.glob("noisy/*.flac"))[:count]:
        clean, rate_hz = soundfile.read(folder / "clean" / path.name)
        pairs.append(Pair(clean, soundfile.read(path)[0] - clean, rate_hz))
    return pairs


def held_out(shared: Path, *kinds: str) -> Iterator[tuple[NDArray, int, Path]]:
    for corpus in shared / "corpus", shared / "corpus-world":
        with (corpus / "manifest.csv").open(encoding="utf-8") as file:
            for row in csv.DictReader(file):
                if row["split"] == "test" and row["kind"] in kinds:
                    yield *soundfile.read(corpus / row["path"]), Path(row["path"])


def mixtures(pairs: list[Pair], rng: Generator) -> Iterator[Case]:
    model = dsense.load("fast")
    for pair in pairs:
        noisy = pair.at(snr_db := rng.uniform(-5, 30))
        output = model.enhance(noisy, pair.rate_hz)
        target = pair.clean * (output @ pair.clean) / (pair.clean @ pair.clean)
        si_sdr_db = 20 * np.log10(target.std() / (output - target).std())
        yield noisy, pair.rate_hz, {"snr_db": snr_db, "expected_si_sdr_db": si_sdr_db}


def with_pauses(pairs: list[Pair], rng: Generator) -> Iterator[Case]:
    """Half have up to 6 s of noise alone on each side."""
    for number, (clean, noise, rate_hz) in enumerate(pairs):
        frames = clean[: len(clean) // (rate_hz // 50) * (rate_hz // 50)].reshape(-1, rate_hz // 50)
        n_speech = speech_frames(frames.var(axis=1), 0.02).mean() * len(clean)
        noise = noise * clean.std() / noise.std() / 10 ** (rng.uniform(-5, 30) / 20)
        clean = np.pad(clean, rng.integers(6 * rate_hz, size=2) * (number % 2))
        noisy = clean + np.pad(noise, (0, len(clean) - len(noise)), "reflect")
        yield noisy, rate_hz, {"speech_share": n_speech / len(clean)}


def without_speech(shared: Path) -> Iterator[Case]:
    """The first 10 s of each noise, and every 10 s of the music."""
    for samples, rate_hz, path in held_out(shared, "noise"):
        kind = next((x for x, words in NOISES.items() if re.search(words, path.name)), "others")
        for start in range(0, len(samples) - 5 * rate_hz if kind == "music" else 1, 10 * rate_hz):
            yield samples[start:][: 10 * rate_hz], rate_hz, {"kind": kind}


def in_rooms(pairs: list[Pair], shared: Path, rng: Generator) -> Iterator[Case]:
    """At SNRs from 10 to 30 dB."""
    rooms = list(held_out(shared, "rir", "room"))
    for number, pair in enumerate(pairs):
        response, own_hz, path = rooms[number % len(rooms)]
        response = signal.resample_poly(response, pair.rate_hz, own_hz)
        heard = signal.fftconvolve(pair.clean, response)[: len(pair.clean)]
        truth = {"c50_db": c50_db(response, pair.rate_hz), "kind": path.stem}
        yield pair._replace(clean=heard).at(rng.uniform(10, 30)), pair.rate_hz, truth


def band_limited(pairs: list[Pair], rng: Generator) -> Iterator[Case]:
    """Upsampled, or through a codec with a cut-off. The speech reaches above either limit."""
    for number, pair in enumerate(pairs):
        hz, powers = signal.welch(pair.clean, pair.rate_hz)
        is_wide = powers[hz > 13_000].sum() > 1e-6 * powers.sum()
        limits_hz = [4_000, 6_000, 8_000, 12_000] if is_wide else [4_000, 6_000]
        limit_hz, kind = int(rng.choice(limits_hz)), ["upsampled", *CODECS, "upsampled"][number % 5]
        noisy = pair.at(rng.uniform(0, 40))[: 4 * pair.rate_hz]
        through_hz = 2 * limit_hz if kind == "upsampled" else 48_000
        noisy = signal.resample_poly(noisy, through_hz, pair.rate_hz)
        true_hz = codec_band_hz(kind, limit_hz) if kind in CODECS else limit_hz
        truth = {"bandwidth_hz": true_hz, "kind": kind, "cutoff_hz": limit_hz}
        yield signal.resample_poly(noisy, 48_000, through_hz), 48_000, truth


def clipped(pairs: list[Pair], rng: Generator) -> Iterator[Case]:
    """`write` then changes the gain."""
    for number, pair in enumerate(pairs):
        noisy = pair.at(rng.uniform(0, 40))[: 4 * pair.rate_hz]
        kind = ["unclipped", "gain", "gain", "libmp3lame"][number % 4]
        share = 0 if kind == "unclipped" else 10 ** rng.uniform(-3, -1)
        limit = np.quantile(abs(noisy), 1 - share)
        yield np.clip(noisy, -limit, limit), pair.rate_hz, {"clipped_share": share, "kind": kind}


def write(stem: Path, case: Case, rng: Generator) -> None:
    """In 16 bits or through its codec, with a peak from -20 to -1 dBFS."""
    samples, rate_hz, truth = case
    samples = (samples / abs(samples).max() * 10 ** rng.uniform(-1, -0.05)).astype(np.float32)
    if (codec := truth.get("kind")) in CODECS:
        content = encoded(samples, rate_hz, codec, truth.get("cutoff_hz", 0))
        stem.with_suffix(f".{CODECS[codec]}").write_bytes(content)
    else:
        soundfile.write(f"{stem}.flac", samples, rate_hz)


def encoded(samples: NDArray, rate_hz: int, codec: str, cutoff_hz: int) -> bytes:
    with av.open(content := io.BytesIO(), "w", CODECS[codec]) as file:
        options = {"cutoff": str(cutoff_hz), "b": "64000"}
        stream = file.add_stream(codec, rate_hz, options, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.float32(samples)[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate_hz, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return content.getvalue()


@functools.cache
def codec_band_hz(codec: str, cutoff_hz: int) -> float:
    """Where white noise comes out 10 dB down. Encoders do not keep to their cut-offs."""
    white = np.random.default_rng(0).normal(0, 0.1, 96_000)
    with av.open(io.BytesIO(encoded(white, 48_000, codec, cutoff_hz))) as file:
        decoded = np.concatenate([each.to_ndarray()[0] for each in file.decode(audio=0)])
    hz, powers = signal.welch(decoded, 48_000, nperseg=1024)
    return hz[powers > np.median(powers[hz < 3_000]) / 10][-1]


def surveyed(folder: Path, cases: Iterator[Case], on: dict) -> tuple[dict, dict]:
    """The measures and the truths, each as arrays by column."""
    (folder / "in").mkdir(parents=True, exist_ok=True)
    rng, truths = np.random.default_rng(1), []
    for number, case in enumerate(cases):
        write(folder / "in" / f"{number:04}", case, rng)
        truths.append(case[2])
    assert not dsense.survey(folder / "in", folder, clips=0, **on).failures
    table = np.genfromtxt(folder / "survey.csv", delimiter=",", names=True)
    return table, {name: np.array([each[name] for each in truths]) for name in truths[0]}


def accuracy(pairs: list[Pair], shared: Path, work: Path, on: dict) -> Iterator[tuple[str, bool]]:
    """Yield each figure, and whether it meets its target."""
    rng = np.random.default_rng(0)
    found, true = surveyed(work / "mixtures", mixtures(pairs, rng), on)
    error = np.median(abs(found["snr_db"] - true["snr_db"]))
    yield f"snr_db: median error {error:.2f} dB", error <= 1
    rank = spearmanr(found["expected_si_sdr_db"], true["expected_si_sdr_db"])[0]
    error = np.median(abs(found["expected_si_sdr_db"] - true["expected_si_sdr_db"]))
    yield (
        f"expected_si_sdr_db: rank correlation {rank:.3f}, median error {error:.1f} dB",
        rank >= 0.85,
    )

    found, true = surveyed(work / "pauses", with_pauses(pairs, rng), on)
    errors = abs(found["speech_share"] - true["speech_share"])
    yield within("speech_share", "0.1", errors <= 0.1, f", median error {np.median(errors):.3f}")

    found, true = surveyed(work / "rooms", in_rooms(pairs, shared, rng), on)
    rank = spearmanr(found["c50_db"], true["c50_db"], nan_policy="omit")[0]
    rooms = [true["kind"] == each for each in set(true["kind"])]
    means = np.array([[np.nanmean(x["c50_db"][each]) for each in rooms] for x in (found, true)])
    error = np.nanmedian(abs(found["c50_db"] - true["c50_db"]))
    figures = f"{rank:.3f} by file, {spearmanr(*means)[0]:.3f} by room; median error {error:.1f} dB"
    yield f"c50_db: rank correlation {figures}", rank >= 0.8

    found, true = surveyed(work / "bands", band_limited(pairs, rng), on)
    is_near = abs(found["bandwidth_hz"] / true["bandwidth_hz"] - 1) <= 0.1
    for kind in np.unique(true["kind"]):
        yield within(f"bandwidth_hz, {kind}", "10%", is_near[true["kind"] == kind])

    found, true = surveyed(work / "clipped", clipped(pairs, rng), on)
    is_near = abs(found["clipped_share"] - true["clipped_share"]) <= true["clipped_share"] / 2
    for kind in np.unique(true["kind"]):
        figure, is_met = within(f"clipped_share, {kind}", "50%", is_near[true["kind"] == kind])
        yield figure, is_met or kind in CODECS  # there is no target for those


def within(title: str, limit: str, is_near: NDArray, more: str = "") -> tuple[str, bool]:
    """Such a target is met if nine files in ten meet it."""
    return f"{title}: {is_near.sum()} of {len(is_near)} within {limit}{more}", is_near.mean() >= 0.9


def cpu_seconds(verb: str, source: Path) -> float:
    """Of the command and its workers, start-up included."""
    with tempfile.TemporaryDirectory() as out:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(
            [sys.executable, "-m", "dsense", verb, source, out], check=True, capture_output=True
        )
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def speed(source: Path, turns: int) -> tuple[str, bool]:
    times = [[cpu_seconds(verb, source) for verb in ("survey", "enhance")] for _ in range(turns)]
    ours, theirs = np.min(times, axis=0)
    return f"CPU time: {ours:.1f} s, {ours / theirs:.2f} times that of enhance", ours <= theirs


def figures(args: argparse.Namespace, on: dict) -> Iterator[tuple[str, bool]]:
    for number, folder in enumerate(args.pairs):
        print(folder)
        yield from accuracy(
            read_pairs(folder, args.count), args.shared, args.work / str(number), on
        )
        if args.turns:
            yield speed(folder / "noisy", args.turns)
    print("No speech")
    found, true = surveyed(args.work / "noise", without_speech(args.shared), on)
    for kind in np.unique(true["kind"]):
        shares = found["speech_share"][true["kind"] == kind]
        yield within(f"speech_share, {kind}", "0.05", shares < 0.05)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shared", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("pairs", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=120, help="Pairs to take from each folder.")
    parser.add_argument("--turns", type=int, default=2, help="Timed runs of each command.")
    n_missed = 0
    with Cluster(workers=2) as cluster:
        for figure, is_met in figures(
            parser.parse_args(), {"client": cluster.client, "progress": False}
        ):
            print(f"  {figure}{'' if is_met else '   MISSED'}", flush=True)
            n_missed += not is_met
    return int(n_missed > 0)


if __name__ == "__main__":
    sys.exit(main())
