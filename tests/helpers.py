import csv
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile
import xarray as xr

import dsense
from dsense.stats.holdout import hold_out
from dsense.store.catalogue import Store

RATE = 16_000
CLASSICAL = ["mmse", "logmmse", "omlsa", "vts", "indirect-vts"]
DEMO_SPEECH = Path(dsense.__file__).parent / "data" / "demo"
COMMAND = [sys.executable, "-m", "dsense"]

# The index of the shared formats counts these files' padding. Their own headers give these lengths.
UNPADDED = {
    "compressed/m4a_codec_aac.m4a": 68_546,
    "tagged/full.m4a": 44_100,
    "tagged/full.mp3": 44_100,
    "wav/gsm610.wav": 960,
}

SMALL_PIPELINE = """
[stft]
frame_samples = 256
hop_samples = 128

[enhancers.logmmse]
[enhancers.omlsa]

[stacker]
c = [0.001, 0.01]
"""


def sentence(number):
    return read(sorted(DEMO_SPEECH.glob("*/*.ogg"), key=lambda path: path.name)[number])


def with_noise(speech, snr_db=5, seed=0):
    noise = np.random.default_rng(seed).standard_normal(speech.shape).astype(np.float32)
    return speech + noise * speech.std() * 10 ** (-snr_db / 20)


def read(path):
    return soundfile.read(path, dtype="float32")[0]


def write(path, samples, rate=RATE, subtype=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, subtype)
    return path


def write_pairs(folder, count, first=0):
    """Short pairs of odd lengths, with a manifest that has four speakers."""
    lines = ["id,noisy,clean,speaker,snr_db"]
    for number in range(first, first + count):
        clean, name = sentence(number)[: 24_001 + 377 * number], f"u{number:02d}"
        write(folder / "clean" / f"{name}.wav", clean)
        write(folder / "noisy" / f"{name}.wav", with_noise(clean, number % 3 * 3, number))
        lines.append(f"{name},noisy/{name}.wav,clean/{name}.wav,s{number % 4},{number % 3 * 3}")
    (folder / "pairs.csv").write_text("\n".join(lines) + "\n")
    return folder / "pairs.csv"


def snr_db(reference, estimate):
    error = np.sum((reference - estimate) ** 2, dtype=float)
    return 10 * np.log10(np.sum(reference**2, dtype=float) / max(error, 1e-30))


def encoded(path, samples, rate, codec, **options):
    """Write (sample,) through FFmpeg, with the container's `options`."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(codec, rate, layout="mono")
        if codec == "libmp3lame":
            stream.codec_context.qscale, stream.codec_context.global_quality = True, 400
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def load(store):
    return xr.open_zarr(store, chunks=None).load()


def rows_of(folder):
    with (folder / "scores.csv").open(newline="", encoding="utf-8") as file:
        return {(row["system"], row["id"]): row for row in csv.DictReader(file)}


def causes(outcome):
    return {failure.id: failure.cause for failure in outcome.failures}


def command(*arguments, **options):
    words = [*COMMAND, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=600, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.02)


def held_out(store):
    """By block, whether training holds it out."""
    blocks = Store(store).blocks
    return hold_out([x.columns for x in blocks], [x.clean_recording for x in blocks]).is_held


def hold_out_by(columns):
    return hold_out(columns, [each.get("speech", "") for each in columns])
