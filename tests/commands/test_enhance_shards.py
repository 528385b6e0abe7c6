"""`enhance` into shards, which the libraries of each kind then load."""

import json
import pickle
import shutil
import sys

import numpy as np
import pytest
from helpers import RATE, causes, read, snr_db, write
from shard_makers import (
    clean,
    decoded,
    encoded_as,
    load_dataset,
    long_talk,
    noisy,
    read_tar,
    tar_files,
    write_parquet,
    write_shar,
    write_tar,
)

import dsense
from dsense.audio.files import probe as real_probe
from dsense.corpus.inputs import read_corpus
from dsense.corpus.spreadsheet import cells_of
from dsense.errors import DsenseError
from dsense.fs.tables import csv_text
from dsense.jobs import pack_work, packing
from dsense.tasks.workers import WorkerDiedError

lhotse, webdataset = map(pytest.importorskip, ("lhotse", "webdataset"))


@pytest.fixture
def enhance(on):
    return lambda *paths, **options: dsense.enhance(*paths, enhancer="logmmse", **on, **options)


def by_webdataset(folder):
    urls = sorted(map(str, folder.glob("*.tar*")))
    for sample in webdataset.WebDataset(urls, shardshuffle=False):
        labels = json.loads(sample.get("json", "{}"))
        labels |= {"text": sample["txt"].decode().strip()} if "txt" in sample else {}
        yield sample["__key__"], decoded(sample.get("wav") or sample["flac"]), labels


def by_datasets(folder):
    for row in load_dataset(folder).data.to_pylist():
        yield row["audio"]["path"].rpartition(".")[0], decoded(row["audio"]["bytes"]), row


def by_lhotse(folder):
    cuts = lhotse.CutSet.from_shar(in_dir=folder).to_eager()
    lhotse.validate(cuts)
    for cut in cuts:
        lhotse.validate(cut.recording, read_data=True)
        said = {x: getattr(y, x) for y in cut.supervisions for x in ("text", "speaker")}
        yield cut.id, cut.load_audio()[0], cut.custom | said


LOADERS = {"tar": by_webdataset, "parquet": by_datasets, "shar": by_lhotse}


def make(kind, folder):
    if kind == "shar":
        return write_shar(folder, range(3))
    for name, numbers in ("a", [0, 1]), ("b", [2]):
        if kind == "tar":
            write_tar(folder / f"{name}.tar", tar_files(numbers))
        elif kind == "parquet":
            write_parquet(folder / f"{name}.parquet", numbers)
    if kind == "files":
        rows = [f"u{n},u{n}.wav,s{n % 2},{n},sentence {n}" for n in range(3)]
        for n in range(3):
            write(folder / f"u{n}.wav", noisy(n))
        (folder / "list.csv").write_text("\n".join(["id,noisy,speaker,snr_db,text", *rows]))
        return folder / "list.csv"
    return folder


@pytest.fixture(scope="module")
def expected():
    """What the array interface makes of each input."""
    model = dsense.load(enhancer="logmmse")
    return [model.enhance(decoded(encoded_as("wav", noisy(n))), RATE) for n in range(3)]


@pytest.mark.parametrize("target", LOADERS)
@pytest.mark.parametrize("kind", [*LOADERS, "files"])
def test_any_kind_becomes_any_other(tmp_path, enhance, expected, kind, target):
    source, out = make(kind, tmp_path / "in"), tmp_path / "out"
    options = {} if kind == target else {"shards": target}
    outcome = enhance(source, out, **options)
    assert (outcome.done, outcome.failures) == (3, [])
    for n, (key, samples, labels) in zip(range(3), LOADERS[target](out), strict=True):
        own = {"text": f"sentence {n}", "speaker": f"s{n % 2}", "snr_db": n}
        assert key == f"u{n}" and own == {name: labels[name] for name in own}
        np.testing.assert_allclose(samples, expected[n], atol=1e-4)
    again = enhance(source, out, **options)
    assert (again.done, again.reused, again.notes) == (0, 3, [])


class Bomb:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_tar_keeps_every_other_field_and_a_bad_record_costs_only_itself(tmp_path, enhance):
    kept = {
        "./a.json": b'{"speaker":  "x"}',
        "./a.pyd": pickle.dumps(Bomb(tmp_path / "loaded")),
        "./a.prompt.wav": encoded_as("wav", noisy(1)),
        "b.json": b"{ not JSON",
    }
    files = {"./a.mp3": encoded_as("mp3", noisy(0)), **kept, "b.wav": encoded_as("wav", noisy(1))}
    files |= {"bad.wav": b"no audio", "../../up.flac": encoded_as("flac", noisy(2))}
    write_tar(tmp_path / "in/deep/x.tar.gz", files)
    for done in (3, 0):
        outcome = enhance(tmp_path / "in", tmp_path / "out")
        assert outcome.done == done and "x.tar.gz#bad.wav: unreadable" in causes(outcome)["bad"]
    found = read_tar(tmp_path / "out/deep/x.tar.gz")
    assert set(found) == {*kept, "./a.flac", "b.wav", "up.flac"} and kept.items() <= found.items()
    assert snr_db(clean(0), decoded(found["./a.flac"])) > 8
    enhance(tmp_path / "in", tmp_path / "table", shards="parquet")
    first, *_ = load_dataset(tmp_path / "table").select_columns(["pyd", "speaker"])
    assert first == {"pyd": kept["./a.pyd"], "speaker": "x"}
    assert not (tmp_path / "loaded").exists() and not list(tmp_path.rglob("up*"))


def test_ids_that_differ_only_in_a_dot_get_their_own_keys(tmp_path, enhance):
    for n, name in enumerate(["take.1", "take_1"]):
        write(tmp_path / f"in/{name}.wav", noisy(n))
    enhance(tmp_path / "in", tmp_path / "out", shards="tar")
    found = {key: labels["id"] for key, _, labels in by_webdataset(tmp_path / "out")}
    assert found == {"take_1": "take.1", "take_1-2": "take_1"}


def test_parquet_keeps_the_types_of_its_columns(tmp_path, enhance):
    import pyarrow as pa
    from pyarrow import parquet

    more = {
        "id": ["x", "y", "z"],
        "at": pa.array([1, None, 3], pa.timestamp("ns")),
        "words": [[{"word": "a", "start": 0.5}], [], None],
        "kind": pa.array(["x", "y", "x"]).dictionary_encode(),
        "blob": [b"\0", b"", None],
    }
    source = write_parquet(tmp_path / "a.parquet", [0, 1, 2], **more)
    enhance(source, tmp_path / "out", rate_hz=8_000, format="flac")
    old, new = (parquet.read_table(x) for x in (source, tmp_path / "out/a.parquet"))
    assert old.drop_columns("audio").to_pandas().equals(new.drop_columns("audio").to_pandas())
    assert old.schema == new.schema and new["audio"][0]["path"].as_py() == "u0.flac"
    assert load_dataset(tmp_path / "out").features["audio"].sampling_rate == 8_000


def test_a_table_that_datasets_did_not_write(tmp_path, enhance):
    import pyarrow as pa
    from pyarrow import parquet

    audio = {"bytes": encoded_as("wav", noisy(0)), "path": "a.wav", "sampling_rate": RATE}
    table = pa.table({"speech_tokens": [b"\1\2"], "speech": [audio]})
    parquet.write_table(table, source := tmp_path / "a.parquet")
    assert not enhance(source, tmp_path / "out", rate_hz=8_000).failures
    [row] = parquet.read_table(tmp_path / "out/a.parquet").to_pylist()
    assert (row["speech_tokens"], row["speech"]["sampling_rate"]) == (b"\1\2", 8_000)


def test_shar_keeps_its_other_fields(tmp_path, enhance):
    source = write_shar(tmp_path / "in", range(3))
    content = (path := source / "recording.000000.tar").read_bytes()
    path.write_bytes(content.replace(b"RIFF", b"JUNK", 1))
    assert list(causes(enhance(source, tmp_path / "out"))) == ["u0"]
    cuts = lhotse.CutSet.from_shar(in_dir=tmp_path / "out")
    for n, cut in zip((1, 2), cuts, strict=True):
        assert cut.supervisions[0].id == f"t{n}" and cut.load_voice().tolist() == [n] * 3
        np.testing.assert_allclose(cut.load_clean()[0], clean(n), atol=1e-4)


def test_shards_with_other_fields_become_one_table(tmp_path, enhance):
    wav = encoded_as("wav", noisy(0))
    first = {"id": 7, "score": 1, "tags": [], "odd": 1, "audio": "a.wav", "more": {}}
    write_tar(tmp_path / "in/a.tar", {"a.wav": wav, "a.json": first})
    second = {"score": 0.5, "tags": ["x"], "odd": [1, "a"], "only": True}
    write_tar(tmp_path / "in/b.tar", {"b.wav": wav, "b.json": second, "b.clean.wav": wav})
    assert not enhance(tmp_path / "in", tmp_path / "out", shards="parquet").failures
    found = load_dataset(tmp_path / "out").remove_columns(["audio", "clean", "duration"])
    assert found.to_dict() == {
        **{"id": ["7", "b"], "__key__": ["a", None], "original_audio": ["a.wav", None]},
        **{"score": [1, 0.5], "tags": [[], ["x"]], "odd": ["1", '[1, "a"]']},
        **{"more": ["{}", None], "only": [None, True]},
    }


def test_only_the_shards_that_changed_are_made_again(tmp_path, enhance):
    source, out = make("tar", tmp_path / "in"), tmp_path / "out"
    enhance(source, out)
    write_tar(source / "b.tar", tar_files([3]))
    moved = shutil.move(source, tmp_path / "moved")
    assert enhance(moved, out).done == 1 and "u3.wav" in read_tar(out / "b.tar")
    (out / "a.tar").write_bytes(b"edited")
    assert list(causes(enhance(moved, out, rate_hz=8_000))) == ["a"]
    (moved / "b.tar").unlink()
    assert enhance(moved, out).facts["without_input"] == ["b.tar"]
    assert enhance(moved, out, prune=True).facts["pruned"] == ["b.tar"]
    with pytest.raises(DsenseError, match="inputs are never overwritten"):
        enhance(moved, moved, overwrite=True)


def test_where_leaves_no_dropped_record_in_the_shards(tmp_path, enhance):
    source, out = make("tar", tmp_path / "in"), tmp_path / "out"
    enhance(source, out)
    for where, message in ("snr > 1", "snr_db"), ("snr_db > 9", "no recording meets"):
        with pytest.raises(DsenseError, match=message):
            enhance(source, out, where=where)
    assert len(list(by_webdataset(out))) == 3
    outcome = enhance(source, out, where="snr_db = 1")
    assert [key for key, *_ in by_webdataset(out)] == ["u1"]
    hours = pytest.approx((len(clean(0)) + len(clean(2))) / RATE / 3600)
    assert (outcome.facts["dropped_files"], outcome.facts["dropped_hours"]) == (2, hours)
    assert enhance(source, out).done == 3


def test_files_stay_in_their_shard_and_outlast_their_inputs(tmp_path, enhance):
    source, out = tmp_path / "in", tmp_path / "out"
    first, _ = (write(source / f"u{n}.wav", noisy(n)) for n in (1, 2))
    enhance(source, out, shards="tar")
    first.unlink()
    write(source / "u0.wav", noisy(0))
    outcome = enhance(source, out, shards="tar")
    assert outcome.done == 1 and outcome.facts["without_input"] == ["files-000000.tar"]
    assert [key for key, *_ in by_webdataset(out)] == ["u1", "u2", "u0"]
    enhance(source, out, shards="tar", prune=True)
    assert [key for key, *_ in by_webdataset(out)] == ["u2", "u0"]


def test_rows_of_a_manifest_choose_records_and_add_their_cells(tmp_path, enhance):
    files = tar_files(range(3)) | {"u2.npy": b"opaque"}
    recordings = read_corpus(write_tar(tmp_path / "a.tar", files)).recordings
    rows = [{"id": x.id, **cells_of(x), "grade": 1.5} for x in recordings[:0:-1]]
    rows[1]["text"] = "corrected"
    rows.append({"id": "lost", "noisy": "a.tar#lost.wav"})
    (path := tmp_path / "rows.csv").write_text(csv_text([], rows))
    assert list(causes(enhance(path, tmp_path / "out", shards="tar"))) == ["lost"]
    found = read_tar(tmp_path / "out/a.tar")
    assert found["u1.txt"] == b"corrected" and found["u2.npy"] == b"opaque"
    assert json.loads(found["u2.json"]) == files["u2.json"] | {"grade": 1.5}
    assert enhance(path, tmp_path / "files").done == 2
    assert snr_db(clean(1), read(tmp_path / "files/u1.wav")) > 8


@pytest.mark.slow
@pytest.mark.parametrize("target", LOADERS)
def test_parts_get_their_source_and_no_transcript(tmp_path, enhance, target):
    talk = long_talk()
    labels = {"speaker": "s", "duration": 33, "label": "we spoke at length " * 9, "source_id": 4}
    labels["meta"] = {"words": ["we"], "room": 3}
    files = {"talk.wav": encoded_as("wav", talk), "talk.json": labels, "talk.txt": b"we spoke"}
    files |= {"talk.en.vtt": b"we spoke", "talk.clean.flac": encoded_as("flac", talk)}
    source = write_tar(tmp_path / "a.tar", files | tar_files([0]))
    out = tmp_path / "out"
    assert not enhance(source, out, split=True, shards=target).failures
    *parts, (key, _, short) = LOADERS[target](out)
    assert (key, short["text"], short["source_start"]) == ("u0", "sentence 0", 0) and parts[1:]
    for number, (key, samples, own) in enumerate(parts, 1):
        assert key == f"talk-part{number:04}" and "spoke" not in repr(own)
        assert (own["speaker"], own["source_id"], own["original_source_id"]) == ("s", "talk", 4)
        start, stop = (round(own[x] * RATE) for x in ("source_start", "source_end"))
        assert snr_db(talk[start:stop], samples) > 15 and own["meta"]["room"] == 3
        assert own.get("duration", len(samples) / RATE) == len(samples) / RATE
    if target == "tar":
        assert not [name for name in read_tar(out / "a.tar") if name.endswith("vtt")]
        reference = decoded(read_tar(out / "a.tar")[f"{key}.clean.flac"])
        np.testing.assert_allclose(reference, talk[start:stop], atol=1e-4)


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_no_two_parts_share_an_id_that_was_a_number(tmp_path, enhance, kind):
    sounds = {7: encoded_as("wav", long_talk()), 8: encoded_as("wav", noisy(0))}
    if kind == "parquet":
        audio = [{"bytes": each, "path": None} for each in sounds.values()]
        write_parquet(tmp_path / "in/a.parquet", [0, 1], id=list(sounds), audio=audio)
    else:
        fields = ((f"u{n}.wav", x, f"u{n}.json", {"id": n}) for n, x in sounds.items())
        write_tar(tmp_path / "in/a.tar", [x for each in fields for x in (each[:2], each[2:])])
    assert not enhance(tmp_path / "in", tmp_path / "out", split=True, shards="parquet").failures
    *parts, whole = (row["id"] for row in rows_in(tmp_path / "out/a.parquet"))
    assert parts[1:] and parts == [f"7-part{n + 1:04}" for n in range(len(parts))] and whole == "8"


def test_a_cell_can_replace_a_whole_number_in_a_table(tmp_path, enhance):
    write_parquet(tmp_path / "a.parquet", [0, 1])
    (path := tmp_path / "rows.csv").write_text("id,noisy,snr_db\nu1,a.parquet#u1,2.5")
    assert not enhance(path, tmp_path / "out", shards="parquet").failures
    assert load_dataset(tmp_path / "out").data["snr_db"].to_pylist() == [2.5]


def test_a_record_that_kills_workers_costs_only_itself(tmp_path, monkeypatch):
    def probe(file):
        return sys.exit() if file.name == "u1.wav" else real_probe(file)

    def pack(*arguments):
        try:
            return pack_work.pack(*arguments)
        except SystemExit:
            raise WorkerDiedError("workers kept dying") from None

    monkeypatch.setattr(pack_work, "probe", probe)
    monkeypatch.setattr(packing, "pack", pack)
    monkeypatch.setattr("dsense.cluster.cluster.current_client", lambda: None)
    source = write_tar(tmp_path / "a.tar", tar_files(range(3)))
    outcome = dsense.enhance(source, tmp_path / "out", enhancer="logmmse", progress=False)
    assert causes(outcome) == {"u1": "workers kept dying"}
    assert [key for key, *_ in by_webdataset(tmp_path / "out")] == ["u0", "u2"]
    monkeypatch.setattr(pack_work, "probe", real_probe)
    assert not dsense.enhance(source, tmp_path / "out", enhancer="logmmse").failures


def rows_in(path):
    from pyarrow import parquet

    return parquet.read_table(path).drop_columns("audio").to_pylist()


def test_what_a_spreadsheet_does_to_cells_changes_no_label(tmp_path, enhance):
    labels = {"id": "01", "speaker": "007", "ok": True, "mos": 10 / 3, "room": "12", "n": None}
    for name in "ab":
        files = {"01.wav": encoded_as("wav", noisy(0)), "01.json": labels}
        write_tar(tmp_path / f"{name}.tar", files)
    rows = [
        "id;noisy;speaker;ok;mos;room;n;snr_db",
        "1;a.tar#01.wav;7;TRUE;3,333333333;12;;2,5",
        "b/01;b.tar#01.wav;8;FALSE;4;13;x;3",
    ]
    (path := tmp_path / "rows.csv").write_text("\n".join(rows))
    edited = {"speaker": "8", "ok": False, "mos": 4, "room": "13", "n": "x", "snr_db": 3}
    assert not enhance(path, tmp_path / "table", shards="parquet").failures
    assert not enhance(path, tmp_path / "tar", shards="tar").failures
    for name, new in ("a", {"snr_db": 2.5}), ("b", edited):
        assert rows_in(tmp_path / f"table/{name}.parquet") == [labels | new | {"duration": 1}]
        assert json.loads(read_tar(tmp_path / f"tar/{name}.tar")["01.json"]) == labels | new


def test_commas_are_no_decimals_beside_a_point(tmp_path):
    (path := tmp_path / "metadata.csv").write_text("file_name;snr;hz\na.wav;2,5;7200")
    assert read_corpus(path).recordings[0].columns == {"snr": "2.5", "hz": "7200"}
    path.write_text("file_name;snr;hz\na.wav;2.5;7,200")
    assert read_corpus(path).recordings[0].columns == {"snr": "2.5", "hz": "7,200"}


def test_a_column_has_one_type_whatever_is_selected(tmp_path, enhance):
    write(tmp_path / "a.wav", noisy(1))
    rows = [
        "id,noisy,speaker,room,audio,seconds,age",
        "a,a.wav,19,4,x,1,N/A",
        "b,a.wav,26,007,y,2,9",
    ]
    (path := tmp_path / "rows.csv").write_text("\n".join(rows))
    enhance(path, tmp_path / "out", shards="parquet", where="id = 'a'", split=True)
    [row] = rows_in(tmp_path / "out/files-000000.parquet")
    assert (row["speaker"], row["room"], row["original_audio"], row["age"]) == (
        "19",
        "4",
        "x",
        None,
    )
    assert isinstance(row["seconds"], float)  # a part's would not be whole


@pytest.mark.parametrize(
    ("name", "key"), [("metadata.jsonl", "file_name"), ("n.json", "audio_file")]
)
def test_json_labels_keep_their_names_and_types(tmp_path, enhance, name, key):
    labels = {"id": "x", "speakerId": "19", "ok": True, "words": [{"word": "a", "start": 0.5}]}
    write(tmp_path / "in/x.wav", noisy(0))
    (path := tmp_path / "in" / name).write_text(json.dumps({key: "x.wav", **labels}))
    enhance(path, tmp_path / "out", shards="parquet")
    assert rows_in(tmp_path / "out/files-000000.parquet") == [labels | {"duration": 1}]


def test_training_and_test_files_share_no_shard(tmp_path, enhance):
    for name in "train/a", "train/b", "test/a":
        write(tmp_path / f"in/{name}.wav", noisy(0))
    enhance(tmp_path / "in", tmp_path / "out", shards="parquet")
    assert load_dataset(tmp_path / "out").data["id"].to_pylist() == ["train/a", "train/b"]
    assert enhance(tmp_path / "in", tmp_path / "out", shards="parquet").reused == 3


def test_cuts_keep_their_supervisions_and_custom_fields(tmp_path, enhance):
    cut = lhotse.Recording.from_file(write(tmp_path / "r.wav", noisy(0))).to_cut()
    for n, start in enumerate((0.25, 0.5)):
        words = {"word": [lhotse.supervision.AlignmentItem("w", start, 0.25)]}
        said = lhotse.SupervisionSegment(f"s{n}", "r", start, 0.25, text="w", alignment=words)
        cut.supervisions.append(said)
    cuts = lhotse.CutSet([cut.truncate(offset=0.25, preserve_id=True).with_custom("text", "raw")])
    cuts.to_file(tmp_path / "list.jsonl")
    enhance(tmp_path / "list.jsonl", tmp_path / "packed", shards="shar")
    [new] = lhotse.CutSet.from_shar(in_dir=tmp_path / "packed")
    lhotse.validate(new)
    times = [(x.start, x.alignment["word"][0].start) for x in new.supervisions]
    assert times == [(0, 0), (0.25, 0.25)]
    (tmp_path / "in").mkdir()
    cuts.to_shar(tmp_path / "in", {"recording": "wav"})
    enhance(tmp_path / "in", tmp_path / "out")
    assert [x.custom["text"] for x in lhotse.CutSet.from_shar(in_dir=tmp_path / "out")] == ["raw"]


def test_the_segments_of_a_record_decode_it_once(tmp_path, monkeypatch):
    probed = []
    monkeypatch.setattr(pack_work, "probe", lambda file: probed.append(file) or real_probe(file))
    monkeypatch.setattr("dsense.cluster.cluster.current_client", lambda: None)
    write_tar(tmp_path / "a.tar", tar_files([0]))
    rows = ["id,noisy,offset,duration", *(f"s{n},a.tar#u0.wav,{n / 4},0.25" for n in range(3))]
    (path := tmp_path / "rows.csv").write_text("\n".join(rows))
    outcome = dsense.enhance(path, tmp_path / "out", enhancer="logmmse", shards="tar")
    assert (outcome.done, len(probed)) == (3, 1)


def test_a_selection_is_scored_although_its_keys_no_longer_clash(tmp_path, enhance, on):
    for n in range(2):
        files = {"0.wav": encoded_as("wav", noisy(n)), "0.json": {"n": n}}
        write_tar(tmp_path / f"in/{n}.tar", files)
    enhance(tmp_path / "in", tmp_path / "out", where="n = 1")
    options = {"reference": tmp_path / "in", "where": "n = 1", "metrics": ["si_sdr"]}
    assert not dsense.score(tmp_path / "out", **options, **on).failures
