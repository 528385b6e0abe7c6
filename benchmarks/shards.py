"""Short clips in a shard against the same clips in files, and memory against the size of a shard.

    python benchmarks/shards.py [--clips N] [--turns N]

Each run is the whole command, on one worker. The exit status is 1 if a kind of shard takes more CPU
time than the files, or if memory grows with the size of a shard.
"""

import argparse
import io
import json
import resource
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import soundfile

import dsense

RATE_HZ, CLIP_SECONDS = 16_000, 2
MOST_GROWTH_MB = 50


def clips(count: int) -> Iterator[tuple[str, bytes]]:
    paths = sorted((Path(dsense.__file__).parent / "data" / "demo").glob("*/*.ogg"))
    speech = [soundfile.read(path, CLIP_SECONDS * RATE_HZ)[0] / 2 for path in paths]
    rng = np.random.default_rng(0)
    for number in range(count):
        clean, file = speech[number % len(speech)], io.BytesIO()
        soundfile.write(file, clean + rng.normal(0, 0.02, len(clean)), RATE_HZ, format="FLAC")
        yield f"{number:06}", file.getvalue()


def write_tar(path: Path, count: int, pickle_bytes: int = 0) -> Path:
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for key, audio in clips(count):
            fields = {"flac": audio, "json": json.dumps({"text": f"sentence {key}"}).encode()}
            fields |= {"pyd": bytes(pickle_bytes)} if pickle_bytes else {}
            for name, content in fields.items():
                member = tarfile.TarInfo(f"{key}.{name}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return path


def enhance(source: Path, out: Path, *options: str) -> tuple[float, float, float]:
    """The CPU seconds of all its processes, and the peak MB of the command and of the worker."""
    shutil.rmtree(out, ignore_errors=True)
    words = [sys.executable, "-m", "dsense", "enhance", source, out, "--workers", "1", *options]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command, own, worker = psutil.Popen(words, stdout=subprocess.DEVNULL), 0, 0
    while command.poll() is None:
        with suppress(psutil.Error):
            own = max(own, command.memory_info().rss)
            worker = max([worker, *(each.memory_info().rss for each in command.children(True))])
        time.sleep(0.1)
    assert command.returncode == 0
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), own / 1e6, worker / 1e6


def is_as_fast(folder: Path, count: int, turns: int) -> bool:
    (files := folder / "files").mkdir()
    for key, audio in clips(count):
        (files / f"{key}.flac").write_bytes(audio)
    inputs = {"files": files} | {x: write_tar(folder / f"a.{x}", count) for x in ("tar", "tar.gz")}
    for kind in ("parquet", "shar"):
        enhance(inputs["tar"], folder / kind, "--shards", kind, "--max-attenuation", "0")
        inputs[kind] = folder / kind
    runs = [[enhance(x, folder / "out")[0] for x in inputs.values()] for _ in range(turns)]
    seconds = dict(zip(inputs, map(statistics.median, zip(*runs, strict=True)), strict=True))
    for kind, own in seconds.items():
        print(f"{count} clips in {kind:<8} {own:6.1f} CPU s {seconds['files'] / own:6.2f}x")
    del seconds["tar.gz"]  # it also compresses, which the files do not
    return max(seconds.values()) == seconds["files"]


def has_flat_memory(folder: Path) -> bool:
    """Each record has a field of 1 MB, so that a shard is large but quick to enhance."""
    peaks = []
    for size in (100, 400):
        source = write_tar(folder / "large.tar", size, 10**6)
        peaks.append(enhance(source, folder / "out", "--shards", "parquet")[1:])
        print(
            "{} MB of tar to Parquet: command {:.0f} MB, worker {:.0f} MB".format(size, *peaks[-1])
        )
    return all(large - small < MOST_GROWTH_MB for small, large in zip(*peaks, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clips", type=int, default=2_000)
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        results = [
            is_as_fast(Path(folder), arguments.clips, arguments.turns),
            has_flat_memory(Path(folder)),
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
