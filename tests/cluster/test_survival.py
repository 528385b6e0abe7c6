"""Real processes die under a job, which must end as an undisturbed one does."""

import json
import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from unittest.mock import Mock

import dask
import numpy as np
import psutil
import pytest
import xarray as xr
from clusters import interruptible, stop
from distributed import WorkerPlugin
from helpers import COMMAND, RATE, causes, command, load, sentence, wait_until, write, write_pairs

import dsense
from dsense.cluster.cluster import Cluster
from dsense.enhancers.mmse import LogMmse
from dsense.model import Model
from dsense.pipeline import Pipeline
from dsense.store.catalogue import Store
from dsense.store.shards import Shard
from dsense.tasks import processes

STEPS = ["extract", "train", "enhance"]

pytestmark = pytest.mark.slow


@dataclass
class Job:
    pairs: object
    pipeline: object
    root: object

    def arguments(self, step):
        store, model = self.root / "store", self.root / "model"
        return {
            "extract": ([self.pairs, store], {"pipeline": self.pipeline}),
            "train": ([store, model], {}),
            "enhance": ([self.pairs, self.root / "out"], {"model": model}),
        }[step]

    def do(self, step, **on):
        given, named = self.arguments(step)
        return getattr(dsense, step)(*given, **named, **on)

    def words(self, step):
        given, named = self.arguments(step)
        return [step, *map(str, given), *(f"--{name}={x}" for name, x in named.items())]

    def assert_equals(self, calm, steps=STEPS):
        if "extract" in steps:
            xr.testing.assert_identical(load(self.root / "store"), load(calm.root / "store"))
        if "train" in steps:
            assert (
                Model.load(self.root / "model").recipe() == Model.load(calm.root / "model").recipe()
            )
        if "enhance" in steps:
            ours, theirs = (
                {x.name: x.read_bytes() for x in job.root.glob("out/*.wav")} for job in (self, calm)
            )
            assert ours == theirs and len(ours) == 88


@pytest.fixture(scope="module")
def calm(tmp_path_factory, small, by_hand):
    job = Job(
        write_pairs(tmp_path_factory.mktemp("pairs"), 88), small, tmp_path_factory.mktemp("calm")
    )
    assert not any(job.do(step, **by_hand.on).failures for step in STEPS)
    return job


@pytest.fixture
def job(calm, tmp_path):
    return Job(calm.pairs, calm.pipeline, tmp_path)


@contextmanager
def paused_midway(client, job, step):
    """The first worker to finish a task of `step` stops before it reports that, so the step cannot
    end. Yields a function that waits for that moment, and returns the worker's process id."""
    marker = job.root / f"paused-{step}"
    task = {"extract": "extracting", "train": "reading_the_store", "enhance": "enhancing"}[step]

    class Pause(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if (start, finish) == ("executing", "memory") and str(key).startswith(task):
                with suppress(FileExistsError):
                    marker.symlink_to(str(os.getpid()))
                    while not marker.with_suffix(".go").exists():
                        time.sleep(0.02)

    def wait():
        wait_until(marker.is_symlink)
        return int(marker.readlink().name)

    client.register_plugin(Pause(), "pause")
    try:
        yield wait
    finally:
        marker.with_suffix(".go").touch()
        with suppress(OSError):  # from the worker that was killed
            client.unregister_worker_plugin("pause")


@contextmanager
def started(*words, **options):
    process = psutil.Popen([*COMMAND, *map(str, words)], stderr=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        stop(process)


def test_a_worker_is_killed_in_each_step(job, calm, by_hand):
    client = by_hand.client
    for step in STEPS:
        client.wait_for_workers(2, 120)
        with ThreadPoolExecutor() as threads, paused_midway(client, job, step) as paused:
            running = threads.submit(job.do, step, **by_hand.on)
            os.kill(paused(), signal.SIGKILL)
            assert not running.result().failures
    job.assert_equals(calm)


def test_the_driver_is_killed_in_each_step_and_a_second_is_refused_only_until_then(
    job, calm, by_hand
):
    by_hand.client.wait_for_workers(2, 120)
    for step in STEPS:
        wait_until(lambda: not any(by_hand.client.processing().values()))
        with ExitStack() as running:
            with paused_midway(by_hand.client, job, step) as paused:
                words = [*job.words(step), "--scheduler", by_hand.address]
                driver = running.enter_context(started(*words))
                paused()
                driver.suspend()
            with pytest.raises(dsense.DsenseError, match="another dsense run"):
                job.do(step, **by_hand.on)
        assert driver.returncode == -signal.SIGKILL
        assert job.do(step, **by_hand.on).done
    job.assert_equals(calm)


def test_workers_leave_and_others_join(job, calm, by_hand):
    with ThreadPoolExecutor() as threads:
        with paused_midway(by_hand.client, job, "extract") as paused:
            running = threads.submit(job.do, "extract", **by_hand.on)
            paused()
            for worker in by_hand.workers:
                worker.terminate()
        by_hand.add_workers(2, wait=False)
        assert not running.result().failures
    by_hand.client.wait_for_workers(2, 120)
    job.assert_equals(calm, ["extract"])


@pytest.mark.parametrize(
    ("sent", "status"),
    [(signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGINT, 130), (signal.SIGKILL, -9)],
)
def test_a_signal_leaves_no_process_behind(job, calm, sent, status, on):
    words = [*job.words("extract"), "--workers", 1, "--summary-dir", job.root / "log"]
    with started(*words, process_group=0, preexec_fn=interruptible) as driver:
        wait_until((job.root / "store/mask/c").exists)
        family = driver.children(recursive=True)
        (os.killpg if sent == signal.SIGINT else os.kill)(driver.pid, sent)  # as a terminal does
        assert driver.wait(60) == status
    wait_until(lambda: not any(x.is_running() and x.status() != "zombie" for x in family), 20)
    summaries = [json.loads(path.read_text()) for path in job.root.glob("log/*-extract-*.json")]
    assert [each["status"] for each in summaries] == [status] * (sent != signal.SIGKILL)
    job.do("extract", **on)
    job.assert_equals(calm, ["extract"])


def test_a_local_clusters_workers_are_all_killed(job, calm):
    with Cluster(workers=2) as cluster, ThreadPoolExecutor() as threads:
        pids = cluster.client.run(os.getpid)
        with paused_midway(cluster.client, job, "extract") as paused:
            running = threads.submit(job.do, "extract", client=cluster.client, progress=False)
            paused()
            for pid in pids.values():
                os.kill(pid, signal.SIGKILL)
        assert not running.result(120).failures
    job.assert_equals(calm, ["extract"])


def test_a_full_disk_stops_the_run_and_nothing_is_lost(job, calm, on):
    def mount(options):
        return subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", job.root]).returncode

    if not shutil.which("mount") or mount("size=9m"):
        pytest.skip("needs the right to mount a small file system")
    try:
        for step, room in zip(STEPS, [9 << 20, 1 << 12, 1 << 21], strict=True):
            mount(f"remount,size={shutil.disk_usage(job.root).used + room}")
            with pytest.raises(OSError, match="No space left"):
                job.do(step, **on)
            mount("remount,size=500m")
            assert not job.do(step, **on).failures
        job.assert_equals(calm)
    finally:
        subprocess.run(["umount", "--lazy", job.root], check=True)


def test_a_member_that_segfaults_hangs_or_eats_memory_costs_that_file_alone(tmp_path, by_hand):
    (tmp_path / "wild.py").write_text(
        "import ctypes, time\n"
        "def wild(samples, rate):\n"
        "    if round(len(samples) / rate / 5) == 2: ctypes.string_at(0)\n"
        "    if round(len(samples) / rate / 5) == 4: time.sleep(600)\n"
        "    if round(len(samples) / rate / 5) == 3: held = b'x' * 300_000_000; time.sleep(600)\n"
        "    return samples\n"
    )
    for seconds in (1, 5, 10, 15, 20):
        write(tmp_path / f"in/{seconds}.wav", np.resize(sentence(0), seconds * RATE))
    text = '[enhancers.wild]\nfunction = "wild.py:wild"\ntimeout_seconds = 10'
    (tmp_path / "wild.toml").write_text(text)
    options = {"enhancer": "wild", "pipeline": tmp_path / "wild.toml", **by_hand.on}
    with Cluster(**by_hand.on) as cluster:  # which sets a worker's own limit, if it is the first
        assert set(cluster.client.run(lambda: processes._memory_limit_bytes).values()) == {2e9}
    by_hand.client.run(processes.limit_memory, 200e6)
    outcome = dsense.enhance(tmp_path / "in", tmp_path / "out", **options)
    by_hand.client.run(processes.limit_memory, 2e9)
    failed = causes(outcome)
    assert outcome.done == 2 and "signal 11" in failed["10"]
    assert "after 10 s" in failed["20"] and "GB of memory" in failed["15"]


def test_a_file_that_kills_every_worker_fails_alone(tmp_path, monkeypatch):
    class Deadly(LogMmse):
        def enhance(self, segment):
            if len(segment.samples) == RATE + 1:
                os.kill(os.getpid(), signal.SIGKILL)
            return super().enhance(segment)

    monkeypatch.setitem(dsense.enhancers.ENHANCERS, "deadly", Deadly)
    pipeline = Pipeline.from_tables("deadly", {"enhancers": {"deadly": {}}}, tmp_path)
    for number in range(3):
        write(tmp_path / f"in/{number}.wav", sentence(number)[: RATE + number])
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}), Cluster(workers=1) as own:
        outcome = dsense.extract(
            tmp_path / "in", tmp_path / "store", pipeline=pipeline, client=own.client
        )
    assert (outcome.done, list(causes(outcome))) == (2, ["1"])


def test_silent_damage_is_found_by_verifying_and_never_trained_on(
    own_store, store, pairs, small, on
):
    shard = own_store / "mask/c/1/0/0/0"
    before, content = shard.stat(), np.fromfile(shard, np.uint8)
    content[1_000:1_100] ^= 1
    content.tofile(shard)
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not dsense.inspect(store, verify=True, **on).failures
    [failure] = dsense.inspect(own_store, verify=True, **on).failures
    assert "mask of logmmse" in failure.cause and "--verify" in failure.cause
    with pytest.raises(dsense.DsenseError, match="missing or damaged"):
        dsense.train(own_store, own_store.parent / "model", **on)
    assert dsense.extract(pairs, own_store, pipeline=small, verify=True, **on).done
    xr.testing.assert_identical(load(own_store), load(store))


def test_a_nightly_run_does_only_the_new_work_and_leaves_a_summary(tmp_path, small, by_hand):
    words = ["extract", "in", "store", "--pipeline", small, "--summary-dir", "log"]
    environment = {**os.environ, "DASK_SCHEDULER_ADDRESS": by_hand.address}
    for number in range(17):
        write(tmp_path / f"in/{number:02d}.wav", sentence(number)[:RATE])
    dsense.extract(tmp_path / "in", tmp_path / "store", pipeline=small, **by_hand.on)
    first_shard = (tmp_path / "store/mask/c/0/0/0/0").stat()
    write(tmp_path / "in/new.wav", sentence(20)[:RATE])
    (tmp_path / "in/bad.wav").touch()
    finished = command(*words, cwd=tmp_path, env=environment)
    [summary] = (json.loads(path.read_text()) for path in tmp_path.glob("log/*"))
    assert (finished.returncode, summary["status"], summary["done"], summary["reused"]) == (
        1,
        1,
        1,
        17,
    )
    assert (
        summary["failures"][0]["id"] == "bad" and summary["seconds"] and summary["versions"]["zarr"]
    )
    assert summary["hours"] == pytest.approx(1 / 3600) and summary["workers_lost"] == 0
    assert summary["times_real_time"] == pytest.approx(1 / summary["seconds"], rel=0.2, abs=0.1)
    assert "\x1b" not in finished.stderr and "took 0:00:00" not in finished.stderr
    assert (tmp_path / "store/mask/c/0/0/0/0").stat().st_mtime_ns == first_shard.st_mtime_ns


@pytest.mark.parametrize("lost", ["snr_db/c/0", "frequency/c/0", "ledger/mask/c/0/0/0"])
def test_a_lost_chunk_of_bookkeeping_is_found_and_restored(
    own_store, store, lost, pairs, small, on
):
    (own_store / lost).unlink()
    assert dsense.inspect(own_store, verify=True, **on).failures
    dsense.extract(pairs, own_store, pipeline=small, **on)
    xr.testing.assert_identical(load(own_store), load(store))


def test_an_update_that_died_half_way_is_finished(
    own_store, store, own_pairs, small, on, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("zarr.consolidate_metadata", lambda _: 1 / 0)
        own_pairs.write_text(own_pairs.read_text().replace(",s1,", ",s9,"))
        dsense.extract(own_pairs, own_store, pipeline=small, **on)
    assert dsense.inspect(own_store, verify=True, **on).failures
    dsense.extract(own_pairs, own_store, pipeline=small, **on)
    assert "s9" in xr.open_zarr(own_store, consolidated=True).speaker


def test_a_failed_read_or_an_old_claim_deletes_nothing(own_store, store, monkeypatch):
    opened = Store(own_store)
    cells, rows, recipes = opened.reader, opened.stored_blocks()[:16], opened.description.recipes
    old, claim = cells.claim(), cells.claim()
    with pytest.raises(dsense.DsenseError, match="taken it over"):
        Shard(cells, [replace(each, checksums={}) for each in rows], recipes, old)
    with monkeypatch.context() as patch, pytest.raises(ConnectionResetError):
        patch.setattr("pathlib.Path.read_bytes", Mock(side_effect=ConnectionResetError))
        Shard(cells, rows, recipes, claim)
    xr.testing.assert_identical(load(own_store), load(store))
