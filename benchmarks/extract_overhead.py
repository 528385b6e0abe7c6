"""`extract` against a plain loop that runs the same members and keeps nothing.

    python benchmarks/extract_overhead.py PAIRS WORK [FILES] [TURNS]

It takes 400 noisy FILES of the benchmark's PAIRS, repeating them if they are fewer, and runs
`ensemble-2013`. The two take TURNS on the same workers, and the medians are printed. No time
includes start-up. CPU time is that of the command, the scheduler and the workers together.
"""

import itertools
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import soundfile
from distributed import Client
from threadpoolctl import threadpool_limits

import dsense
from dsense.cluster.cluster import Cluster
from dsense.dsp.masks import power_ratio
from dsense.enhancers import Segment
from dsense.pipeline import Pipeline


def plain_loop(paths: list[Path], pipeline: Pipeline) -> None:
    for path in paths:
        segment = Segment(soundfile.read(path, dtype="float32")[0])
        noisy = pipeline.stft.analyse(segment.samples)
        for member in pipeline.enhancers.values():
            power_ratio(pipeline.stft.analyse(member.enhance(segment)), noisy)


def timed(client: Client, work: Callable[[], object]) -> tuple[float, float]:
    """Wall seconds and CPU seconds."""

    def cpu_seconds() -> float:
        return time.process_time() + sum(client.run(time.process_time).values())

    cpu, wall = cpu_seconds(), time.perf_counter()
    work()
    return time.perf_counter() - wall, cpu_seconds() - cpu


def compare(paths: list[Path], store: Path, workers: int, turns: int) -> tuple[float, float]:
    """Returns the wall seconds of the plain loops and of `extract`."""
    pipeline = Pipeline.load("ensemble-2013")

    def loop() -> None:  # on the workers, so that it has the same threads and allocator
        client.run(plain_loop, paths[::workers], pipeline)

    def extract(source: Path = paths[0].parent) -> None:
        assert not dsense.extract(source, store, client=client, progress=False).failures

    with Cluster(workers=workers) as cluster:
        client, rows = cluster.client, []
        extract(paths[0])  # loads and compiles
        client.run(plain_loop, paths[:2], pipeline)
        for _ in range(turns):
            shutil.rmtree(store)
            rows.append((*timed(client, loop), *timed(client, extract)))
    n_bytes = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
    shutil.rmtree(store)
    loop_wall, loop_cpu, wall, cpu = map(statistics.median, zip(*rows, strict=True))
    print(
        f"{workers} worker(s): plain {loop_wall:.2f} s, extract {wall:.2f} s, "
        f"{wall / loop_wall - 1:+.0%}; CPU {loop_cpu:.2f} s and {cpu:.2f} s, "
        f"{cpu / loop_cpu - 1:+.0%}; store {n_bytes / 1e6:.0f} MB",
        flush=True,
    )
    return loop_wall, wall


def main(pairs: str, work: str, files: str = "400", turns: str = "3") -> None:
    (corpus := Path(work, f"first-{files}")).mkdir(parents=True, exist_ok=True)
    sources = itertools.cycle(sorted(Path(pairs).glob("noisy/*.flac")))
    paths = [shutil.copy(next(sources), corpus / f"{n:05}.flac") for n in range(int(files))]
    one, two = (compare(paths, Path(work, "store"), workers, int(turns)) for workers in (1, 2))
    print(f"two workers are {one[1] / two[1]:.2f}x one; two plain loops {one[0] / two[0]:.2f}x one")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*sys.argv[1:])
