"""An object store that goes down, refuses, or holds odd names."""

import itertools
import threading
import uuid

import numpy as np
import pytest
import zarr
from helpers import causes, sentence, wait_until, write

import dsense
from dsense.cluster.cluster import Cluster
from dsense.corpus.inputs import read_corpus
from dsense.dsp.stft import Stft
from dsense.fs import locks
from dsense.fs.paths import as_path, stamp
from dsense.store.arrays import zarr_store
from dsense.store.description import check_destination

pytest.importorskip("moto.server", reason="needs the dev extra")
from s3_server import dropped, key_of, refusal

pytestmark = pytest.mark.slow

OUTAGES = {
    "503": lambda request: refusal(503, "ServiceUnavailable"),
    "500": lambda request: refusal(500, "InternalError"),
    "dropped": dropped,
}


@pytest.fixture
def server(s3, s3_server, monkeypatch):
    """Jobs run in this process, which is the one that knows of the server."""
    monkeypatch.setattr(Cluster, "in_process", property(lambda _: True, lambda *_: None), False)
    monkeypatch.setattr(s3_server, "fault", s3_server.fault)
    return s3_server


@pytest.fixture
def top(server, s3, tmp_path):
    """A new prefix with three recordings in in/."""
    name = f"bucket/{uuid.uuid4().hex}"
    for number in range(3):
        audio = write(tmp_path / "a.wav", sentence(number)[:8_000]).read_bytes()
        s3.pipe_file(f"{name}/in/{number}.wav", audio)
    return name


@pytest.fixture
def impatient(server, monkeypatch):
    monkeypatch.setattr("dsense.fs.s3.PATIENCE_SECONDS", 0.3)
    monkeypatch.setattr("dsense.fs.s3.S3.retries", 1)
    monkeypatch.setattr("dsense.fs.s3.S3.gave_up_at", float("-inf"))
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3.0)


def enhance(top, source="in", **options):
    return dsense.enhance(f"s3://{top}/{source}", f"s3://{top}/out", enhancer="mmse", **options)


def test_an_outage_of_five_seconds_costs_nothing(server, top):
    stamp(file := as_path(f"s3://{top}/in/0.wav"))
    server.stop()
    (restart := threading.Timer(5, server.start)).start()
    try:
        assert file.is_file()
    finally:
        restart.join()


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_job_rides_out_failed_requests(server, top, outage):
    numbers = itertools.count()
    server.fault = lambda request: OUTAGES[outage](request) if next(numbers) % 12 == 0 else None
    outcome = enhance(top)
    assert (outcome.done, causes(outcome)) == (3, {})


@pytest.mark.parametrize(
    ("outage", "last_request"), [("dropped", "GET in/3.wav"), ("503", "PUT out/3.wav")]
)
def test_a_store_that_stays_down_stops_the_job_and_nothing_is_redone(
    server, s3, top, impatient, outage, last_request
):
    def fail_from_then_on(request):
        method, name = last_request.split()
        if request.method == method and request.path.endswith(name):
            server.fault = OUTAGES[outage]
            return server.fault(request)
        return None

    enhance(top)
    s3.cp_file(f"{top}/in/0.wav", f"{top}/in/3.wav")
    server.fault = fail_from_then_on
    with pytest.raises(dsense.DsenseError, match=r"^s3://bucket: cannot be reached .*resume.$"):
        enhance(top)
    server.fault = lambda request: None
    again = enhance(top)
    assert (again.done, again.reused, causes(again)) == (1, 3, {})


def test_an_outage_while_extracting_is_not_blamed_on_the_recordings(
    server, top, impatient, small, tmp_path
):
    def fail_once_probed(request):
        return refusal(503, "SlowDown") if (tmp_path / "store/ledger/claim").exists() else None

    server.fault = fail_once_probed
    with pytest.raises(dsense.DsenseError, match="cannot be reached"):
        dsense.extract(f"s3://{top}/in", tmp_path / "store", pipeline=small)


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_one_failed_request_does_not_cost_the_lease(server, top, monkeypatch, method):
    def fail_once(request):
        if request.method == method and "/lock/" in request.path:
            server.fault = lambda request: beats.append(1) if request.method == "PUT" else None
            return refusal(400, "BadRequest")  # nothing retries this one
        return None

    monkeypatch.setattr(locks, "LEASE_SECONDS", 2.4)
    folder, beats = as_path(f"s3://{top}/out"), []
    with locks.sole_writer(folder, folder / "lock"):
        server.fault = fail_once
        wait_until(lambda: len(beats) > 1, 5)
        locks.require_held()


@pytest.mark.parametrize("answer", ["409", "412", "lost"])
def test_a_lease_is_taken_if_the_conflict_was_with_nobody_else(server, s3, top, answer):
    def conflict_once(request):
        if "If-None-Match" not in request.headers:
            return None
        server.fault = lambda request: None
        if answer == "lost":
            server.answer(request)
            return dropped(request)
        code = {"409": "ConditionalRequestConflict", "412": "PreconditionFailed"}[answer]
        return refusal(int(answer), code)

    server.fault, folder = conflict_once, as_path(f"s3://{top}/out")
    with locks.sole_writer(folder, folder / "lock"):
        assert s3.find(f"{top}/out") == [f"{top}/out/lock/1"]


def test_a_lost_race_for_the_lease_is_told_as_that(server, s3, top):
    def lose(request):
        if "If-None-Match" not in request.headers:
            return None
        s3.pipe_file(request.path, b"another run's")
        return refusal(412, "PreconditionFailed")  # not every store names the condition

    server.fault = lose
    with pytest.raises(dsense.DsenseError, match="another dsense run is writing here"):
        enhance(top)


@pytest.mark.parametrize("name", ["pairs/manifest.csv", "kaldi/segments", "kaldi/text"])
@pytest.mark.parametrize("is_listed", [True, False])
def test_a_forbidden_table_is_not_taken_for_a_missing_one(server, s3, top, name, is_listed):
    for side in ("noisy", "clean"):
        s3.cp_file(f"{top}/in/0.wav", f"{top}/pairs/{side}/0.wav")
    s3.pipe({f"{top}/kaldi/wav.scp": f"a s3://{top}/in/0.wav\n".encode(), f"{top}/{name}": b"id"})

    def forbid(request):
        is_about_it = name in (request.path if is_listed else key_of(request))
        return refusal(403, "AccessDenied") if is_about_it else None

    server.fault = forbid
    with pytest.raises((dsense.DsenseError, PermissionError), match="Permission denied") as raised:
        enhance(top, name.partition("/")[0])
    assert name in str(raised.value)


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_forbidden_recording_fails_alone(server, top, is_listed):
    def forbid(request):
        is_about_it = "in/1.wav" in (request.path if is_listed else key_of(request))
        return refusal(403, "AccessDenied") if is_about_it else None

    server.fault = forbid
    outcome = enhance(top)
    assert outcome.done == 2 and "Permission denied" in causes(outcome)["1"]


def test_a_forbidden_store_is_not_taken_for_something_else(server, s3, top):
    s3.pipe_file(f"{top}/store/zarr.json", b"{}")
    server.fault = lambda x: refusal(403, "AccessDenied") if "zarr.json" in x.path else None
    with pytest.raises((dsense.DsenseError, PermissionError), match="Permission denied"):
        dsense.inspect(f"s3://{top}/store")


def test_expired_credentials_stop_the_job(server, top):
    def expire(request):
        if request.method == "GET" and request.path.endswith(".wav"):
            server.fault = lambda request: refusal(400, "ExpiredToken")
        return

    server.fault = expire
    with pytest.raises(dsense.DsenseError, match=r"refused the credentials .*ExpiredToken"):
        enhance(top)


def test_credentials_for_two_prefixes_are_enough(server, s3, top):
    """As on AWS, they are also refused a missing key: they may not list the whole bucket."""

    def confine(request):
        key, is_read = key_of(request), request.method in ("GET", "HEAD") and not request.args
        touched.add(key)
        if not key.startswith((f"{prefix}/in/", f"{prefix}/out/")):
            return refusal(403, "AccessDenied")
        if is_read and server.answer(request).status_code == 404:
            return refusal(403, "AccessDenied")
        return None

    server.fault, touched, prefix = confine, set(), top.partition("/")[2]
    assert enhance(top, dry_run=True).facts
    assert enhance(top, store=f"s3://{top}/out/store").done == 3
    assert all(key.startswith((f"{prefix}/in", f"{prefix}/out")) for key in touched)


def test_a_key_that_is_written_just_after_it_was_refused_is_read(server, top):
    refusals = [refusal(403, "AccessDenied")]
    server.fault = lambda request: refusals.pop() if refusals and request.method == "GET" else None
    assert as_path(f"s3://{top}/in/0.wav").fs.cat_file(f"{top}/in/0.wav").startswith(b"RIFF")
    assert not refusals


@pytest.mark.parametrize("odd", ["take[1]", "tak*?#"])
def test_a_url_is_no_pattern(server, s3, top, odd):
    for side in ("noisy", "clean"):
        s3.cp_file(f"{top}/in/0.wav", f"{top}/{odd}/{side}/0.wav")
    assert read_corpus(as_path(f"s3://{top}/{odd}")).has_clean
    with pytest.raises(dsense.DsenseError, match="is not a store"):
        check_destination(as_path(f"s3://{top}/{odd}"), Stft())

    for name in (odd, "take1"):
        group = zarr.open_group(zarr_store(as_path(f"s3://{top}/{name}/store")), mode="w")
        for array in ("a", "ab"):
            group.create_array(array, data=np.ones(2))
    group = zarr.open_group(zarr_store(as_path(f"s3://{top}/{odd}/store")))
    del group["a"]
    group["ab"][:] = 0  # Zarr deletes a chunk that holds only the fill value
    assert s3.find(f"{top}/{odd}/store") == [f"{top}/{odd}/store/{x}zarr.json" for x in ("ab/", "")]
    assert len(s3.find(f"{top}/take1/store")) == 5


@pytest.mark.parametrize(
    "url", ["az://box/in", "abfs://box@account.dfs.core.windows.net/in", "ABFSS://box/in"]
)
def test_azure_is_refused(url):
    with pytest.raises(dsense.DsenseError, match="does not support Azure"):
        as_path(url)
