"""Mapping work over workers, or over a small job in the command's own process."""

import os
import signal
import subprocess
import sys
import time
import urllib.error
from contextlib import suppress

import dask
import numpy as np
import pytest
from clusters import http_pages, replace_workers
from distributed import Client, LocalCluster, Security, rpc
from helpers import RATE, causes, load, read, sentence, wait_until, with_noise, write

import dsense
from dsense.cluster import cluster, futures, launch
from dsense.cluster.cluster import Cluster

SLOW_TO_IMPORT = {"dask", "distributed", "zarr", "xarray", "sklearn", "matplotlib", "numba"}


class WorkersWantedError(BaseException):
    pass


@pytest.fixture
def no_workers(monkeypatch):
    def refuse(*_):
        raise WorkersWantedError

    monkeypatch.setattr(launch, "local", refuse)
    monkeypatch.setattr(cluster, "current_client", lambda: None)


@pytest.mark.parametrize("choice", [{}, {"enhancer": "logmmse"}], ids=["fast", "logmmse"])
def test_a_short_file_needs_no_cluster_or_compiler_and_comes_out_the_same(tmp_path, on, choice):
    noisy = write(tmp_path / "in.wav", with_noise(sentence(0)), subtype="FLOAT")
    words = ["enhance", noisy, tmp_path / "here.wav", *(f"--{k}={x}" for k, x in choice.items())]
    plain = {name: value for name, value in os.environ.items() if not name.startswith("DASK_")}
    finished = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dsense", *words],
        env=plain | {"HOME": str(tmp_path)},  # where Dask has no settings
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "soundfile" in imported and not imported & {*SLOW_TO_IMPORT, "scipy.stats"}
    dsense.enhance(noisy, tmp_path / "there.wav", **choice, **on)
    np.testing.assert_array_equal(read(tmp_path / "here.wav"), read(tmp_path / "there.wav"))


def test_a_small_job_keeps_a_store_and_a_bad_file_fails_alone(tmp_path, no_workers):
    write(tmp_path / "in/good.wav", sentence(0))
    (tmp_path / "in/bad.wav").write_text("words")
    store = tmp_path / "store"
    outcome = dsense.enhance(tmp_path / "in", tmp_path / "out", enhancer="mmse", store=store)
    assert (outcome.done, list(causes(outcome))) == (1, ["bad"])
    assert list(load(store).utterance) == ["good"]


@pytest.mark.parametrize("why", ["long", "many", "ffmpeg", "outside member", "asked for"])
def test_other_jobs_get_workers(tmp_path, no_workers, unchanged, why):
    for number in range(40 if why == "many" else 1):
        path = write(tmp_path / f"in/{number}.flac", np.zeros(RATE * (200 if why == "long" else 1)))
    if why == "ffmpeg":
        path.rename(path.with_suffix(".m4a"))
    options = {
        "outside member": {key: unchanged[key] for key in ("enhancer", "pipeline")},
        "asked for": {"workers": 1},
    }
    with pytest.raises(WorkersWantedError):
        dsense.enhance(tmp_path / "in", tmp_path / "out", **options.get(why, {}))


def test_a_task_in_this_process_cannot_swallow_an_interrupt():
    def swallow(_):  # as cffi does around soundfile's callbacks
        with suppress(KeyboardInterrupt):
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.1)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), Cluster() as cluster:
            cluster.in_process = True
            list(cluster.map_tasks("", swallow, [0]))
    finally:
        signal.signal(signal.SIGINT, before)


def test_the_local_cluster_answers_only_those_who_have_its_keys(client):
    async def identity(address, security):
        arguments = security.get_connection_args("client")
        arguments["ssl_context"].load_verify_locations(cadata=client.security.tls_ca_file)
        async with rpc(
            address, connection_args=arguments, timeout=0.2 if security is other else 30
        ) as server:
            return await server.identity()

    workers, other = client.cluster.scheduler.workers.values(), Security.temporary()
    addresses = [client.scheduler.address, *(x for w in workers for x in (w.address, w.nanny))]
    assert len(addresses) == 5 and all(each.startswith("tls://127.0.0.1:") for each in addresses)
    for address in addresses[:3]:
        assert client.sync(identity, address, client.security)["type"]
        with pytest.raises(OSError):
            client.sync(identity, address, other)


@pytest.mark.slow
def test_the_local_cluster_serves_no_pages_and_leaves_dasks_settings_alone(client):
    replace_workers(client, list(client.nthreads())[:1])
    assert http_pages(client.cluster.scheduler) == {"/sitemap.json"}
    assert "distributed.http.health" in dask.config.get("distributed.scheduler.http.routes")


def test_settings_are_looked_for_wherever_dask_looks():
    assert cluster.folders() >= set(dask.config.paths) - {os.environ.get("DASK_CONFIG")}


def test_an_error_that_cannot_be_unpickled_costs_one_item(on):
    def check(name):
        if name == "bad":
            raise urllib.error.ContentTooShortError("cut short", b"")
        return name

    with Cluster(**on) as cluster:
        results = dict(cluster.map_items("", check, ["good", "bad"]))
    assert results["good"] == "good" and "cut short" in str(results["bad"])


def test_a_result_lost_with_the_last_worker_is_not_awaited_for_ever(monkeypatch):
    monkeypatch.setattr(futures, "_PATIENCE_SECONDS", 0.05)
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, processes=False, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
        dask.config.set({"dsense.no-workers-timeout": "0.1s"}),
    ):
        (future := client.submit(abs, -1)).result()
        cluster.sync(cluster.workers[0].close)
        wait_until(lambda: future.status == "lost")
        with pytest.raises(dsense.DsenseError, match="no worker"):
            futures.Submitter(client).result_of(future)
