"""The command's memory, and the time of a later run, as a corpus grows (Linux).

    python benchmarks/nights.py WORK flat|nested|csv real|stand-in SIZE...

The corpus is hard links to clips of 50 ms, and the enhancer is `mmse`. Each run is a process of its
own with two workers, and start-up counts. With `stand-in`, the first run has no workers: it takes
one clip's measures for all, and each output is a hard link. The command's own part of the work is
the same, and the later runs are always real. A first run that was stopped resumes.
"""

import functools
import os
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import soundfile
from peak_memory import high_water_bytes

RATE_HZ, PER_FOLDER, PER_CLIP, N_NEW = 16_000, 1_000, 50_000, 1_000  # ext4 allows 65,000 links


@functools.cache
def clip(work: Path, name: str) -> Path:
    if not (path := work / f"{name}.wav").exists():
        soundfile.write(path, 0.1 * np.random.default_rng(0).standard_normal(800), RATE_HZ)
    return path


def grow(work: Path, form: str, numbers: range) -> Path:
    """Add these recordings to the corpus, and return the INPUT."""
    folder = work / "in"
    names = [
        f"{n:08}.wav" if form == "flat" else f"{n // PER_FOLDER:05}/{n:08}.wav" for n in numbers
    ]
    for parent in {os.path.dirname(name) for name in names}:  # noqa: PTH120 (faster)
        (folder / parent).mkdir(parents=True, exist_ok=True)
    for number, name in zip(numbers, names, strict=True):
        with suppress(FileExistsError):
            os.link(clip(work, f"in-{numbers.start}-{number // PER_CLIP}"), f"{folder}/{name}")
    if form != "csv":
        return folder
    with (work / "list.csv").open("a" if numbers.start else "w") as file:
        file.write("" if numbers.start else "id,noisy,speaker,text\n")
        words = "some eight or nine words that were said"
        file.writelines(f"{x[:-4]},in/{x},s{x[:5]},{words}\n" for x in names)
    return work / "list.csv"


def measure(title: str, size: int, *words: object) -> None:
    started, peaks, cpu = time.monotonic(), {}, {}
    command = psutil.Popen([sys.executable, *map(str, words)], stdout=subprocess.PIPE, text=True)
    while command.poll() is None:
        with suppress(psutil.Error, OSError):
            for each in [command, *command.children(recursive=True)]:
                peaks[each.pid] = max(peaks.get(each.pid, 0), high_water_bytes(each.pid))
                cpu[each.pid] = sum(each.cpu_times()[:2])
        time.sleep(0.1)
    seconds, own_cpu, peak = (
        time.monotonic() - started,
        cpu.pop(command.pid),
        peaks.pop(command.pid),
    )
    print(
        f"{size:,}, {title}: {seconds:.1f} s. The command: {own_cpu:.1f} s of CPU, and a peak of "
        f"{peak / 1e9:.2f} GB. Its children: {sum(cpu.values()):.1f} s, and at most "
        f"{max(peaks.values(), default=0) / 1e9:.2f} GB each. "
        f"{command.stdout.readline().partition(' into ')[0]}",
        flush=True,
    )


def stand_in(source: str, out: str) -> None:
    import dsense
    from dsense.audio.files import probe
    from dsense.commands.starting import collect_less_often
    from dsense.fs.content import file_digest
    from dsense.fs.drafts import Draft, Entry
    from dsense.fs.paths import stamp
    from dsense.inference.runner import Warnings
    from dsense.jobs import enhancing, session
    from dsense.jobs.export import Written
    from dsense.jobs.rendering import Cut, Rendered

    work, run = Path(out).parent, uuid.uuid4().hex
    audio, content = probe(clip(work, "any")), file_digest(clip(work, "any"))

    def render(task, model):
        made = clip(work, f"out-{run}-{int(task.id[-8:]) // PER_CLIP}")
        os.link(made, path := task.scratch / uuid.uuid4().hex)
        draft = Draft(path, Entry(task.plan.key, stamp(path), content, task.plan.origin))
        return Rendered({Cut(task.name, 0, audio.n_samples): draft}, [Written()], Warnings())

    collect_less_often()
    with (
        patch.object(session, "probe", lambda x: replace(audio, path=x, stamp=stamp(x))),
        patch.multiple(enhancing, render=render, prepare_batch=None),
        patch.object(session.Session, "in_process", property(bool, lambda *_: None), create=True),
    ):
        print(dsense.enhance(source, out, enhancer="mmse").message)


def main(root: str, form: str, first: str, *sizes: str) -> None:
    for size in map(int, sizes):
        (work := Path(root, f"{form}-{size}").absolute()).mkdir(parents=True, exist_ok=True)
        source, out = grow(work, form, range(size)), work / "out"
        command = ["-m", "dsense", "enhance", source, out, "--enhancer=mmse", "--workers=2"]
        measure("first run", size, *(command if first == "real" else [__file__, source, out]))
        measure("nothing new", size, *command)
        grow(work, form, range(size, size + N_NEW))
        measure(f"{N_NEW:,} new", size, *command)


if __name__ == "__main__":
    (stand_in if len(sys.argv) == 3 else main)(*sys.argv[1:])
