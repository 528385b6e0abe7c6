"""Random sequences of jobs, in shared and nested folders, while the user changes files.

After every step, no file of the user's or of another job has changed. After a last run, each job's
result equals that of a fresh one. Who wrote a file is tracked here, not read from dsense's record.
"""

import os
import random

import numpy as np
import pytest
import xarray as xr
from helpers import RATE, load, sentence, with_noise, write, write_pairs

import dsense
from dsense.corpus import listing
from dsense.fs import journal, record
from dsense.jobs import enhancing

USER, COMPARED = "the user", (".wav", ".flac", ".csv")
PIPELINE = '[enhancers.logmmse]\n[enhancers.mmse]\n[stacker]\nmethod = "{}"\n'
# Each job's verb, INPUT and OUT. Several share a folder, or write inside another's INPUT or OUT.
JOBS = [
    ("enhance", "a", "out"),
    ("enhance", "b", "out"),
    ("enhance", "a", "a/inner"),
    ("enhance", "b/manifest.csv", "mixed"),
    ("enhance", "b/manifest.csv", "out/listed"),
    ("enhance", "b", "result/enhanced"),
    ("extract", "a", "out/masks.zarr"),
    ("mix", "b", "mixed"),
    ("mix", "b", "out"),
    ("score", "pairs", "out"),
    ("score", "pairs", "result"),
    ("run", "pairs", "result"),
]


class KilledError(BaseException):
    pass


class World:
    def __init__(self, root, seed, on):
        self.root, self.rng, self.on, self.owners = root, random.Random(seed), on, {}
        write_pairs(root / "pairs", 2)
        self.clip("noise/hiss.wav")
        for name in ("a/one", "a/deep/two", "a/same", "b/three", "b/four"):
            self.clip(f"{name}.wav")
        self.list_b()
        self.owners = dict.fromkeys(self.files(), USER)

    def files(self):
        found = (x for x in self.root.rglob("*") if x.is_file() and ".dsense" not in x.parts)
        return {x.relative_to(self.root).as_posix(): x.read_bytes() for x in found}

    def clip(self, name):
        speech = sentence(self.rng.randrange(80))[: self.rng.randrange(RATE // 2, RATE)]
        write(self.root / name, with_noise(speech, 10, self.rng.randrange(10**9)) / 2)
        self.owners[name] = USER

    def list_b(self):
        lines = (f"{x.stem},{x.name}\n" for x in sorted(self.root.glob("b/*.wav")))
        (self.root / "b/manifest.csv").write_text("id,noisy\n" + "".join(lines))

    def meddle(self):
        """Add, change, rename or delete an input, edit an output, or move everything."""
        rng, folder = self.rng, self.rng.choice("ab")
        ours = [x for x in self.files() if self.owners[x] == USER and x.endswith(".wav")]
        inputs = sorted(x for x in ours if x.startswith(f"{folder}/") and "inner" not in x)
        outputs = sorted(x for x in self.files() if self.owners[x] != USER and ".zarr" not in x)
        new = f"{folder}/{rng.choice(['same', 'five', 'six'])}.wav"
        match rng.choice(["add", "change", "rename", "delete", "edit", "edit", "move"]):
            case "add":
                self.clip(new)
            case "change":
                self.clip(rng.choice(inputs))
            case "rename":
                (self.root / rng.choice(inputs)).replace(self.root / new)
                self.owners[new] = USER
            case "delete" if len(inputs) > 1:
                (self.root / rng.choice(inputs)).unlink()
            case "edit" if outputs:
                path = self.root / (name := rng.choice(outputs))
                before, content = path.stat(), path.read_bytes()
                path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
                if rng.random() < 0.5:
                    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
                self.owners[name] = USER
            case "move":
                self.root = self.root.rename(self.root.with_name(f"{self.root.name}m"))
        self.list_b()

    def do(self, job, variant, out=None):
        verb, source, own = job
        source, out, on = self.root / source, out or self.root / own, self.on
        (pipeline := self.root.parent / "mine.toml").write_text(
            PIPELINE.format(["mean", "vote"][variant])
        )
        scoring = {"metrics": ["sdr"], "clips": 0, **on}
        if verb == "enhance":
            enhancer = ["logmmse", "mmse"][variant]
            return dsense.enhance(source, out, enhancer=enhancer, prune=True, **on)
        if verb == "extract":
            return dsense.extract(source, out, pipeline=pipeline, **on)
        if verb == "mix":
            return dsense.mix(
                source, self.root / "noise", out, count=3 - variant, seed=variant, **on
            )
        if verb == "score":
            return dsense.score(source / "noisy", reference=source, out=out, **scoring)
        return dsense.run(pipeline, out, train=source, test=source, **scoring)

    def arm(self, patch):
        """Perhaps have the next job killed at one of its writes."""
        writes_left = [self.rng.choice([0, 1, 2, 3, 5, 99, 99, 99, 99, 99])]

        def mortal(function):
            def call(*arguments):
                writes_left[0] -= 1
                if writes_left[0] < 0:
                    raise KilledError
                return function(*arguments)

            return call

        patch.setattr(record, "move", mortal(record.move))
        patch.setattr(journal.Journal, "add", mortal(journal.Journal.add))

    def step(self, job, variant):
        """Run a job, and check what it changed. Returns its outcome if it did all its work.

        A job may be refused a file, but only one that is somebody else's.
        """
        before, outcome = self.files(), None
        try:
            outcome = self.do(job, variant)
            refusals = [each.cause for each in outcome.failures]
        except dsense.DsenseError as error:
            refusals = [str(error)]
        except KilledError:
            refusals = []
        for refusal in refusals:
            name = refusal.removeprefix(f"{self.root}/").partition(":")[0]
            assert self.owners[name] != job, (job, refusal)
        after = self.files()
        for name in before.keys() | after.keys():
            if before.get(name) != after.get(name):
                assert name not in before or self.owners[name] == job, (job, name)
                self.owners[name] = job
        return None if refusals else outcome

    def assert_as_fresh(self, job, fresh):
        """Returns whether there was a result to compare, with no file that the user has edited."""
        if not (outcome := self.step(job, 0)):
            return False
        expected, out = self.do(job, 0, fresh), self.root / job[2]
        names = [x.relative_to(fresh) for x in fresh.rglob("*") if x.suffix in COMPARED]
        if any(self.owners[f"{job[2]}/{name}"] == USER for name in names):
            return False
        assert outcome.systems == expected.systems
        if job[0] == "extract":
            ours, theirs = (x.mask.isel(utterance=x.listed.values) for x in map(load, (out, fresh)))
            ours, theirs = (
                x.sortby("utterance").dropna("frame", how="all") for x in (ours, theirs)
            )
            np.testing.assert_array_equal(ours, theirs)
            xr.testing.assert_equal(ours.recording, theirs.recording)
        for name in names:
            assert (out / name).read_bytes() == (fresh / name).read_bytes(), (job, name)
        return True


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("DSENSE_TEST_SEEDS", 3))))
def test_no_sequence_of_jobs_loses_a_file_or_keeps_a_stale_one(tmp_path, seed, monkeypatch, on):
    if seed % 2:  # nearly each recording is a partition, which has a receipt and is planned twice
        monkeypatch.setattr(listing, "PARTITION_SIZE", 1)
        monkeypatch.setattr(enhancing, "_MOST_HELD", 1)
    world = World(tmp_path / "world", seed, on)
    jobs = [*JOBS, *world.rng.choices(JOBS[:9], k=18)]
    world.rng.shuffle(jobs)
    for job in jobs:
        world.meddle()
        with monkeypatch.context() as patch:
            world.arm(patch)
            world.step(job, world.rng.randrange(2))
    compared = [world.assert_as_fresh(job, tmp_path / f"fresh-{n}") for n, job in enumerate(JOBS)]
    assert sum(compared) >= 3
