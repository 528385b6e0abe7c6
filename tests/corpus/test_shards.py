"""Reading shards."""

import tarfile

import numpy as np
import pytest
from distributed import Client
from helpers import causes, load, write
from shard_makers import (
    clean,
    encoded_as,
    noisy,
    tar_files,
    write_parquet,
    write_shar,
    write_tar,
)

import dsense
import dsense.simulate.pairing
from dsense.corpus.inputs import read_corpus
from dsense.corpus.spreadsheet import cells_of
from dsense.errors import DsenseError
from dsense.fs.tables import csv_text
from dsense.jobs.session import Session

WAV = encoded_as("wav", noisy(0))


def samples_of(corpus):
    with Session(progress=False) as session:
        session.in_process = True
        session.probe(each.noisy for each in corpus.recordings)
        audio = {each.id: session.audio(each.noisy) for each in corpus.recordings}
    return {id: audio[id].read(0, audio[id].n_samples)[:, 0] for id in reversed(audio)}


@pytest.fixture(scope="module", params=["tar", "tar.gz", "parquet", "shar"])
def shards(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    if request.param == "shar":
        pytest.importorskip("lhotse")
        return write_shar(folder, range(6), 3)
    for name, numbers in ("a", [0, 1, 2]), ("b", [3, 4, 5]):
        if request.param == "parquet":
            write_parquet(folder / f"{name}.parquet", numbers)
        else:
            write_tar(folder / f"{name}.{request.param}", tar_files(numbers))
    return folder


def test_every_kind_gives_the_same_recordings(shards):
    corpus = read_corpus(shards)
    assert not corpus.rejected and not corpus.notes
    for number, (each, samples) in enumerate(
        zip(corpus.recordings, reversed(samples_of(corpus).values()), strict=True)
    ):
        labels = {"speaker": f"s{number % 2}", "snr_db": str(number), "text": f"sentence {number}"}
        assert each.id == f"u{number}" and labels.items() <= each.columns.items()
        np.testing.assert_allclose(samples, noisy(number), atol=1e-4)
    one = read_corpus(min(shards.glob("[ac][.u]*")))
    assert [each.id for each in one.recordings] == ["u0", "u1", "u2"]


def test_a_csv_row_names_a_record_or_a_segment_of_one(shards, tmp_path):
    rows = [{"id": f"x{x.id}", **cells_of(x)} for x in read_corpus(shards).recordings[3:]]
    rows[1] |= {"offset": 0.25, "duration": 0.5}
    rows[2]["noisy"] = rows[2]["noisy"].rpartition(".")[0]  # the id alone
    (path := tmp_path / "rows.csv").write_text(csv_text([], rows))
    found = samples_of(read_corpus(path))
    for id, expected in ("xu3", noisy(3)), ("xu4", noisy(4)[4_000:12_000]), ("xu5", noisy(5)):
        np.testing.assert_allclose(found[id], expected, atol=1e-4)


@pytest.mark.slow
def test_a_store_is_filled_from_shards_and_lists_only_the_selection(tmp_path, small, on):
    files = tar_files(range(3))
    files = {name.replace(".wav", ".noisy.wav"): x for name, x in files.items()}
    files |= {f"u{n}.clean.flac": encoded_as("flac", clean(n)) for n in range(3)}
    shard, store = write_tar(tmp_path / "a.tar.gz", sorted(files.items())), tmp_path / "masks.zarr"
    assert dsense.extract(shard, store, pipeline=small, **on).done == 3
    assert load(store).speaker.values.tolist() == ["s0", "s1", "s0"] and "oracle" in load(store)
    chosen = dsense.extract(shard, store, where="speaker = 's1'", **on)
    assert (chosen.done, chosen.reused) == (0, 1) and "2 blocks" in chosen.notes[1]
    assert dsense.extract(shard, store, **on).reused == 3


@pytest.mark.parametrize("order", ["shuffled", "by field"])
def test_a_record_is_whole_wherever_its_files_lie(tmp_path, order):
    files = tar_files(range(10)) | {f"u{n}.clean.wav": WAV for n in range(10)}
    expected = read_corpus(write_tar(path := tmp_path / "a.tar", sorted(files.items())))
    names = np.random.default_rng(0).permutation(list(files)).tolist()
    names = names if order == "shuffled" else sorted(names, key=lambda name: name[2:])
    found = read_corpus(write_tar(path, {name: files[name] for name in names}))
    assert sorted(found.recordings, key=lambda each: each.id) == expected.recordings
    assert not found.rejected and all(x.clean and x.columns["text"] for x in found.recordings)


def test_joined_shards_that_share_keys_keep_their_own_labels(tmp_path):
    files = [("0.wav", WAV), ("1.wav", WAV), ("0.txt", b"second"), ("0.wav", WAV)]
    found = read_corpus(write_tar(tmp_path / "a.tar", files)).recordings
    assert {x.id: x.columns for x in found} == {"0": {}, "1": {}, "0-2": {"text": "second"}}


def test_odd_names_give_safe_and_distinct_ids(tmp_path):
    link = tarfile.TarInfo("link.wav")
    link.type, link.linkname = tarfile.SYMTYPE, str(write(tmp_path / "private.wav", noisy(1)))
    names = [
        "../../up.wav",
        "/root.WAV",
        "./b/é x.wav",
        "./b/._é x.wav",
        "talk.1.wav",
        "talk.2.wav",
    ]
    files = [(name, WAV) for name in [*names, "twice.wav", "twice.wav", "\udcff.wav"]]
    files += [("README.md", b"about"), ("link.wav", link), ("mute.json", {})]
    write_tar(tmp_path / "in/a.tar", files)
    write_tar(tmp_path / "in/more/a.tar", {"up.wav": WAV})
    corpus = read_corpus(tmp_path / "in")
    assert [each.id for each in corpus.recordings] == [
        *("a/up", "root", "b/é x", "talk.1", "talk.2", "twice", "twice-2", "?", "more/a/up")
    ]
    assert len(samples_of(corpus)) == 9
    link_failure, mute = corpus.rejected
    assert "link.wav is a link" in link_failure.cause and "mute has no audio" in mute.cause


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_a_shard_that_is_cut_off_keeps_its_first_records(tmp_path, name):
    content = write_tar(path := tmp_path / name, tar_files(range(4))).read_bytes()
    path.write_bytes(content[: len(content) * 6 // 10])
    corpus = read_corpus(path)
    assert list(samples_of(corpus)) == ["u1", "u0"]
    assert [each.id for each in corpus.rejected] == [name] and "damaged" in corpus.rejected[0].cause


def test_a_damaged_header_costs_one_record(tmp_path):
    content = write_tar(path := tmp_path / "a.tar", tar_files(range(3))).read_bytes()
    path.write_bytes(content.replace(b"u1.wav", b"xx.wav"))  # so its checksum is wrong
    corpus = read_corpus(path)
    assert [each.id for each in corpus.recordings] == ["u0", "u2"] and corpus.rejected


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.parquet"])
@pytest.mark.parametrize("content", [b"", b"\x1f\x8b not a shard" * 99, b"not a shard" * 99])
def test_a_file_that_is_no_shard_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DsenseError, match=f"{name}: damaged"):
        read_corpus(tmp_path / name)


def test_parquet_rows_without_paths_or_audio(tmp_path):
    audio = [{"bytes": WAV, "path": None}, None, {"bytes": None, "path": "elsewhere.wav"}]
    corpus = read_corpus(write_parquet(tmp_path / "a.parquet", [0, 1, 2], audio=audio))
    assert [each.id for each in corpus.recordings] == ["a-000000", "elsewhere"]
    assert [each.id for each in corpus.rejected] == ["a-000001"]
    with pytest.raises(DsenseError, match="not inside the table"):
        samples_of(corpus)


@pytest.mark.slow
def test_shards_are_scored_against_shards(tmp_path, on):
    sides = {f"u{n}.wav": clean(n) for n in range(3)}
    write_tar(tmp_path / "clean.tar", {k: encoded_as("wav", x) for k, x in sides.items()})
    write_parquet(tmp_path / "system/a.parquet", [0, 1])
    outcome = dsense.score(tmp_path / "system", reference=tmp_path / "clean.tar", **on)
    assert outcome.systems["system"]["si_sdr"] == pytest.approx(5, abs=0.2)
    assert list(causes(outcome)) == ["u2"]


def test_mix_reads_a_shard_forwards(tmp_path, monkeypatch):
    rows, real = [], dsense.simulate.pairing.whole
    monkeypatch.setattr(
        "dsense.simulate.pairing.whole", lambda x, rate: rows.append(x.path.row) or real(x, rate)
    )
    speech = write_parquet(tmp_path / "a.parquet", range(6))
    write_tar(noise := tmp_path / "noise.tar", tar_files([7]))
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None):
        assert dsense.mix(speech, noise, tmp_path / "out", progress=False).done == 6
    assert rows == list(range(6))
