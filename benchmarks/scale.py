"""How a job grows with the corpus.

    python benchmarks/scale.py growth PAIRS WORK extract|enhance SIZE...
    python benchmarks/scale.py training STORE WORK TIMES MEMORY_LIMIT

`growth` cuts one-second utterances out of the benchmark's PAIRS, and runs each size in a process of
its own, with `fast`. `training` gives the SVM of `ensemble-2013` each row of a store so many TIMES.
No time includes start-up. For a million recordings, see nights.py.
"""

import itertools
import os
import resource
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import soundfile
from peak_memory import high_water_bytes
from threadpoolctl import threadpool_limits

import dsense
from dsense.cluster.cluster import Cluster
from dsense.commands.starting import collect_less_often
from dsense.jobs.training import Training
from dsense.pipeline import Pipeline
from dsense.stackers.linear import LinearSvm
from dsense.store.catalogue import Store

RATE_HZ, PER_FOLDER = 16_000, 1_000
RECIPE = """
import sys, time, xarray as xr, zarr
started = time.perf_counter()
xr.open_zarr(sys.argv[1], chunks=None)["mask"].sel(utterance="000/777").dropna("frame").load()
print(f"  open and read one utterance: {time.perf_counter() - started:.2f} s")
"""


def timed(verb, *args, **options) -> float:
    started = time.perf_counter()
    assert not verb(*args, **options, progress=False).failures
    return time.perf_counter() - started


def cut(pairs: Path, folder: Path, size: int) -> None:
    """Each differs from the others, and a smaller corpus is the start of a larger."""
    sources = [
        soundfile.read(x, dtype="int16")[0] for x in sorted(pairs.glob("noisy/*.flac"))[:400]
    ]
    for number, samples in zip(range(size), itertools.cycle(sources)):
        path = folder / f"{number // PER_FOLDER:03d}/{number % PER_FOLDER:03d}.wav"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, samples[number // len(sources) :][:RATE_HZ], RATE_HZ)


def growth(pairs: str, work: str, verb: str, *sizes: str) -> None:
    for size in sizes:
        corpus = Path(work, size)
        cut(Path(pairs), corpus, int(size))
        subprocess.run([sys.executable, __file__, "one-size", verb, corpus, size], check=True)


def one_size(name: str, corpus: str, size: str) -> None:
    collect_less_often()  # as the command line does
    out, verb = Path(f"{corpus}-{name}"), getattr(dsense, name)
    options = {"pipeline": "fast"} if name == "extract" else {}
    with Cluster(workers=2) as cluster:
        options["client"] = cluster.client
        timed(verb, Path(corpus, "000"), out, **options)  # loads and compiles
        shutil.rmtree(out)
        first, again = (timed(verb, corpus, out, **options) for _ in range(2))
    print(
        f"{name} {int(size):,}: {first:.1f} s, or {1e3 * first / int(size):.2f} ms each; "
        f"with nothing new {again:.2f} s, or {again / first:.1%}; "
        f"driver {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"
    )
    files = [path.stat().st_size for path in out.rglob("*") if path.is_file()]
    print(f"  {len(files):,} files, {sum(files) / 1e9:.2f} GB", flush=True)
    if name == "extract":
        subprocess.run([sys.executable, "-c", RECIPE, out], check=True)
    shutil.rmtree(out)


class Repeated(Store):
    times = 1

    def stored_blocks(self, *args):
        return [
            replace(each, info=replace(each.info, label=f"{each.info.label}/{copy}"))
            for each in super().stored_blocks(*args)
            for copy in range(self.times)
        ]


def training(store: str, work: str, times: str, memory_limit: str) -> None:
    Repeated.times = int(times)
    # One C and a loose tolerance, since more passes take more time but no more memory.
    pipeline = replace(Pipeline.load("ensemble-2013"), stacker=LinearSvm(c=1e-4, tolerance=0.1))
    with Cluster(workers=2, memory_limit=memory_limit) as cluster:
        pids, started = cluster.client.run(os.getpid), time.perf_counter()
        job = Training(Path(store), Path(work, "model"), pipeline, overwrite=True)
        outcome = job.run(cluster, Repeated(Path(store)), None)
        assert cluster.client.run(os.getpid) == pids, "a worker was restarted"
        peak = max(map(high_water_bytes, pids.values()))
    hours, seconds = outcome.facts["hours"], time.perf_counter() - started
    print(f"{hours:.1f} hours in {seconds:.0f} s; a worker's peak {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    modes = {"growth": growth, "one-size": one_size, "training": training}
    with threadpool_limits(1):
        modes[sys.argv[1]](*sys.argv[2:])
