"""Everything on S3, served by moto on loopback, with workers that cannot see the driver's disk."""

import io
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import xarray as xr
from clusters import HandStarted
from helpers import (
    RATE,
    causes,
    command,
    encoded,
    load,
    read,
    sentence,
    with_noise,
    write,
    write_pairs,
)
from shard_makers import tar_files, write_parquet, write_tar

import dsense
from dsense.audio.files import probe
from dsense.corpus import listing
from dsense.errors import AudioError
from dsense.fs import locks
from dsense.fs.paths import as_path, files_below, remove, stamps, stream_files_below
from dsense.jobs.partition_outputs import PartitionOutputs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def apart(s3, tmp_path_factory):
    """Where this user may, the worker has an empty file system in place of the tests' files."""
    hidden = tmp_path_factory.getbasetemp()
    within = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount -t tmpfs tmpfs {hidden} && cd / && exec "$@"',
        "-",
    ]
    with HandStarted(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.is_apart = (
            subprocess.run(f"unshare --mount mount -t tmpfs tmpfs {hidden}", shell=True).returncode
            == 0
        )
        cluster.add_workers(1, within if cluster.is_apart else ())
        yield cluster


def test_a_whole_run_equals_a_local_one_and_keeps_no_secret(
    s3, s3_secret, apart, small, tmp_path, on
):
    pairs = write_pairs(tmp_path / "pairs", 4)
    s3.put(f"{pairs.parent}/", "bucket/my pairs", recursive=True)
    url, store = "s3://bucket/my pairs/pairs.csv", "s3://bucket/run/train.zarr"
    outcome = dsense.run(small, "s3://bucket/run", train=url, test=url, **apart.on)
    local = dsense.run(small, tmp_path / "run", train=pairs, test=pairs, **on)
    assert causes(outcome) == {} and outcome.systems == local.systems
    assert s3.cat("bucket/run/enhanced/u02.wav") == (tmp_path / "run/enhanced/u02.wav").read_bytes()
    assert not any(s3_secret.encode() in x for x in s3.cat(s3.find("bucket/run")).values())
    assert dsense.extract(url, store, pipeline=small, **apart.on).reused == 4

    s3.rm("bucket/run/train.zarr/oracle/c/0/0/0")
    assert len(dsense.inspect(store, verify=True, **apart.on).failures) == 4
    assert dsense.extract(url, store, pipeline=small, **apart.on).done == 4
    xr.testing.assert_equal(load(store), load(tmp_path / "run/train.zarr"))


def test_a_folder_of_odd_files_resumes_and_spares_others_files(s3, apart, tmp_path):
    long = write(
        tmp_path / "long.wav", with_noise(np.resize(sentence(0), 140 * RATE)), subtype="FLOAT"
    )
    s3.pipe("bucket/in/a [1]*.wav", long.read_bytes())
    s3.pipe(
        "bucket/in/sub/b.m4a", encoded(tmp_path / "b.m4a", sentence(1), RATE, "aac").read_bytes()
    )
    s3.pipe("bucket/in/bad.wav", b"words")
    options = {"enhancer": "logmmse", "max_attenuation_db": 0, **apart.on}
    assert list(causes(dsense.enhance("s3://bucket/in", "s3://bucket/in/out", **options))) == [
        "bad"
    ]
    made = soundfile.read(io.BytesIO(s3.cat_file("bucket/in/out/a [1]*.wav")), dtype="float32")[0]
    np.testing.assert_array_equal(made, read(long))
    s3.pipe("bucket/in/bad.wav", write(tmp_path / "c.wav", sentence(2)).read_bytes())
    again = dsense.enhance("s3://bucket/in", "s3://bucket/in/out", **options)
    assert (again.done, again.reused) == (1, 2) and not s3.exists("bucket/in/out/failures.csv")
    s3.pipe("bucket/in/out/sub/b.flac", b"mine")
    edited = dsense.enhance("s3://bucket/in", "s3://bucket/in/out", **options)
    assert "changed since" in causes(edited)["sub/b"]
    assert s3.cat_file("bucket/in/out/sub/b.flac") == b"mine"


def test_a_manifests_urls(s3, apart, tmp_path):
    s3.pipe("bucket/talk.wav", write(tmp_path / "a.wav", sentence(0)).read_bytes())
    entries = [
        {"audio_filepath": x, "offset": 1}
        for x in ("s3://bucket/talk.wav", "http://127.0.0.1:1/a?key=1")
    ]
    (tmp_path / "m.json").write_text("\n".join(map(json.dumps, entries)))
    outcome = dsense.enhance(tmp_path / "m.json", "s3://bucket/cut", enhancer="logmmse", **apart.on)
    assert "must start with one of s3" in causes(outcome)["line 2"] and "key=" not in str(outcome)
    made = json.loads(s3.cat("bucket/cut/m.json"))["audio_filepath"]
    assert probe(as_path(made)).n_samples == len(sentence(0)) - RATE


def test_the_files_that_go_with_outputs(s3, apart, tmp_path):
    clip = write(tmp_path / "a.mp3", sentence(0)).read_bytes()
    entry = {"audio_filepath": "clips/a.mp3", "target_filepath": "clips/a.mp3", "offset": 1}
    s3.pipe("bucket/cv/clips/a.mp3", clip)
    s3.pipe("bucket/cv/dev.tsv", b"client_id\tpath\ns\ta.mp3\n")
    s3.pipe("bucket/cv/m.json", json.dumps(entry).encode())
    for given, out in (("cv", "clips"), ("cv/m.json", "cuts")):
        urls = f"s3://bucket/{given}", f"s3://bucket/{out}"
        assert not dsense.enhance(*urls, enhancer="logmmse", **apart.on).failures
    assert s3.cat("bucket/clips/clips/a.flac.mp3") == s3.cat("bucket/clips/clips/a.flac")
    target = json.loads(s3.cat("bucket/cuts/m.json"))["target_filepath"]
    assert probe(as_path(target)).n_samples == len(sentence(0)) - RATE


def test_a_dropped_connection_is_not_taken_for_the_end_of_a_file(s3, tmp_path, monkeypatch):
    class Dropping(io.BytesIO):
        def readinto(self, buffer):
            if self.tell() > 9_000:
                raise ConnectionResetError(104, "Connection reset")
            return super().readinto(buffer)

    content = write(tmp_path / "a.w64", np.tile(sentence(0), 9)).read_bytes()
    s3.pipe("bucket/a.w64", content)
    monkeypatch.setattr("dsense.audio.sources.open_remote", lambda _: Dropping(content))
    with pytest.raises(AudioError, match="Connection reset"):
        probe(as_path("s3://bucket/a.w64"))


def test_a_worker_that_cannot_see_the_data_is_named(apart, pairs, small):
    if not apart.is_apart:
        pytest.skip("needs the right to mount")
    [address] = apart.client.nthreads()
    with pytest.raises(dsense.DsenseError, match=f"the worker {address} cannot see .*u00.wav"):
        dsense.extract(pairs, "s3://bucket/unseen", pipeline=small, **apart.on)


def test_a_live_run_keeps_another_out_and_a_dead_one_does_not(s3, monkeypatch):
    folder = as_path("s3://bucket/locked")

    def enter():
        with locks.sole_writer(folder, folder / "lock"):
            return s3.ls("bucket/locked/lock")

    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.6)
    with (
        locks.sole_writer(folder, folder / "lock"),
        ThreadPoolExecutor() as other,
        pytest.raises(dsense.DsenseError, match="another dsense run"),
    ):
        other.submit(enter).result()
    s3.pipe("bucket/locked/lock/7", b"left by a killed run")
    assert enter() == ["bucket/locked/lock/8"]

    with locks.sole_writer(folder, folder / "lock"):
        s3.pipe("bucket/locked/lock/1", b"another run took us for dead")
        time.sleep(0.6)
        with pytest.raises(dsense.DsenseError, match="may have taken over"):
            locks.require_held()
    assert s3.exists("bucket/locked/lock/1")


def test_a_file_is_stamped_without_listing_its_folder_and_alike_either_way(s3, monkeypatch):
    s3.pipe({f"bucket/many/{name}": b"audio" for name in (*range(10), "folder/within")})
    paths = [as_path(f"s3://bucket/many/{name}") for name in ("folder", "lost", *range(10))]
    listed = stamps(paths)
    monkeypatch.setattr(paths[0].fs, "page_from", None)
    assert list(listed) == paths[2:] and stamps(paths[:3]) == {paths[2]: listed[paths[2]]}


def test_a_name_is_not_removed_as_a_pattern(s3):
    s3.pipe({"bucket/take[1].wav": b"ours", "bucket/take1.wav": b"theirs"})
    remove(as_path("s3://bucket/take[1].wav"))
    assert [name for name in s3.ls("bucket") if "take" in name] == ["bucket/take1.wav"]


@pytest.mark.parametrize(
    "url", ["s3://me:hunter2@bucket/in", "s3://me:hun/ter2@bucket/in", "https://x/in?token=hunter2"]
)
def test_a_url_with_a_secret_is_refused_without_repeating_it(url):
    with pytest.raises(dsense.DsenseError, match="environment") as raised:
        dsense.enhance(url, "out")
    assert "ter2" not in str(raised.value)


def test_a_missing_bucket_is_named_and_not_made(s3, s3_secret, tmp_path):
    finished = command("enhance", write(tmp_path / "a.wav", sentence(0)), "s3://typo/out")
    assert finished.returncode == 2 and "s3://typo: cannot be reached" in finished.stderr
    assert s3_secret not in finished.stderr and not s3.exists("typo")


def test_shards_go_from_bucket_to_bucket_as_on_a_disk(s3, apart, tmp_path, on):
    write_tar(tmp_path / "in/a.tar", tar_files([0, 1]))
    write_tar(tmp_path / "in/b.tar.gz", tar_files([2], "flac"))
    write_parquet(tmp_path / "in/c.parquet", [3, 4, 5])
    dsense.enhance(tmp_path / "in", tmp_path / "shar", enhancer="logmmse", shards="shar", **on)
    s3.put(f"{tmp_path}/in/", "bucket/shards/", recursive=True)
    options = {"enhancer": "logmmse", **apart.on}
    for done in (6, 0):
        outcome = dsense.enhance("s3://bucket/shards", "s3://bucket/shar", shards="shar", **options)
        assert (outcome.done, outcome.failures) == (done, [])
    for path in (tmp_path / "shar").glob("*.?.*"):
        assert s3.cat_file(f"bucket/shar/{path.name}") == path.read_bytes()
    assert dsense.enhance("s3://bucket/shar", "s3://bucket/again", **options).done == 6


def test_stamping_part_of_a_large_folder_lists_only_that_part(s3, s3_server, monkeypatch):
    def in_pages_of_20(request):
        requests.append(request.args.get("start-after", request.method))
        request.environ["QUERY_STRING"] += "&max-keys=20" * ("start-after" in request.args)

    names, requests = [f"{number:03}.wav" for number in range(120)], []
    s3.pipe({f"bucket/large/{name}": name.encode() for name in names})
    folder = as_path("s3://bucket/large")
    expected = {folder / name: x for name, x in files_below(folder).items()}
    monkeypatch.setattr(s3_server, "fault", in_pages_of_20)
    for wanted, asked in [
        ([*names[50:80], "060.flac"], ["large/050.wa", "large/070.wa"]),
        (names[::12], ["large/000.wa", *["HEAD"] * 8]),
    ]:
        requests.clear()
        paths = [folder / name for name in wanted]
        assert stamps(paths) == {x: expected[x] for x in paths if x in expected}
        assert requests == asked


def test_partitions_on_s3_are_skipped_by_their_receipts(s3, tmp_path, monkeypatch, apart):
    monkeypatch.setattr(listing, "PARTITION_SIZE", 1)
    for name in "ab":
        s3.put(str(write(tmp_path / "a.wav", sentence(0)[:4000])), f"bucket/parts/{name}.wav")
    s3.pipe("bucket/parts/list.csv", b"id,noisy\na,a.wav\nb,b.wav\n")
    job = "s3://bucket/parts/list.csv", "s3://bucket/parts-out"
    options = {"enhancer": "mmse", **apart.on}
    assert dsense.enhance(*job, **options).done == 2
    with monkeypatch.context() as patch:
        patch.delattr(PartitionOutputs, "plan")
        assert dsense.enhance(*job, **options).reused == 2
    s3.put(str(write(tmp_path / "a.wav", sentence(1)[:4000])), "bucket/parts/b.wav")
    assert dsense.enhance(*job, **options).done == 1
    assert s3.cat("bucket/parts-out/list.csv") == b"id,noisy\na,a.wav\nb,b.wav\n"


def test_a_streamed_listing_goes_through_every_page(s3, monkeypatch):
    s3.pipe({f"bucket/paged{x}": b"." * len(x) for x in ("/a/0", "/a/1", "/b", "/c/d/e", "2/no")})
    expected = files_below(folder := as_path("s3://bucket/paged"))
    monkeypatch.setattr(folder.fs, "req_kw", {"MaxKeys": 3})
    assert dict(stream_files_below(folder)) == expected and len(expected) == 4
