"""A corpus in many partitions gives what it gives in one, and a receipt never hides a change."""

import csv
import gzip
import json
import os
import re
import shutil
import zlib
from dataclasses import replace

import pytest
from helpers import RATE, causes, sentence, with_noise, write

import dsense
from dsense.corpus import listing
from dsense.corpus.base import CorpusSource
from dsense.corpus.inputs import list_corpus, read_corpus
from dsense.fs.journal import Journal
from dsense.fs.spill import DiskDict, DiskSet
from dsense.fs.tables import joined_tables
from dsense.jobs import enhancing, partition_outputs, receipts
from dsense.jobs.session import Session

NAMES = ["a.flac", "a.old/x.wav", "a.wav", "b.wav", "b.wav.flac", "c/d.wav", "e.wav", "é.wav"]
ROWS = """A title
id;noisy;clean;offset;snr;label_path
one;e.wav;;;1,5;e.txt
two;a.wav;;;5;
three;b.wav;a.wav;0,05;3;
"four";c/d.wav;;;4;

two;;;;2;
one;b.wav;;;6;
five;"never closed;;;7;
six;missing.wav;;;8;
id;noisy;clean;offset;snr;label_path
seven;é.wav;;;9;later.txt
"""
KALDI = {
    "wav.scp": "a a.wav\nb b.wav\na e.wav\nspare e.wav\n",
    "segments": "u3 a 0 0.1\nu1 a 0.1 0.2\nu2 b 0 0.2\nu1 b 0 0.1\nu4 lost 0 1\n",
    "utt2spk": "u1 s1\nu2 s2\nu3 s1\nu4 s3\n",
    "spk2utt": "s1 u1 u3\ns2 u2\ns3 u4\n",
    "spk2gender": "s1 f\ns3 m\n",
}
NEMO = [
    {"audio_filepath": "a.wav"},
    {"audio_filepath": "e.wav", "duration": 0.1},
    {"audio_filepath": "b.wav", "duration": 9},
    {"audio_filepath": "a.flac"},
    {"audio_filepath": "e.wav", "offset": 0.1, "rttm_filepath": "e.rttm"},
]


@pytest.fixture(scope="module")
def speech():
    return sentence(0)[RATE // 2 : RATE * 3 // 4]


@pytest.fixture
def source(tmp_path, speech):
    for number, name in enumerate(NAMES):
        write(tmp_path / "in" / name, with_noise(speech, seed=number) / 2)
    (tmp_path / "in/e.txt").write_text("a label")
    (tmp_path / "in/list.csv").write_text(ROWS)
    (tmp_path / "in/list.csv.gz").write_bytes(gzip.compress(ROWS.encode()))
    (tmp_path / "in/good.csv").write_text("id,noisy,n,label_path\n" + rows("a", "b", "e", "é"))
    (tmp_path / "in/e.rttm").write_text("SPEAKER e 1 0.15 0.05 <NA> <NA> s1 <NA> <NA>\n")
    (tmp_path / "in/nemo.json").write_text(json.dumps([x | {"id": n} for n, x in enumerate(NEMO)]))
    (tmp_path / "in/nemo.jsonl").write_text("\n".join([*map(json.dumps, NEMO), "{damaged"]))
    cuts = "\n".join(json.dumps(cut(*each)) for each in [("x", "a"), ("y", "b"), ("x", "e")])
    (tmp_path / "in/cuts.jsonl.gz").write_bytes(gzip.compress(cuts.encode()))
    clips = "".join(f"{name}\tHello\n" for name in ("b.wav", "e.wav", "a.wav", "a.flac"))
    (tmp_path / "in/voice.tsv").write_text(f"path\tsentence\n{clips}")
    (tmp_path / "in/kaldi").mkdir()
    for name, text in KALDI.items():
        (tmp_path / "in/kaldi" / name).write_text(text)
    return tmp_path / "in"


@pytest.fixture
def tiny(monkeypatch):
    """Call it to make nearly each entry a partition. They stay in this process, which is quick."""

    def start():
        monkeypatch.setattr(listing, "PARTITION_SIZE", 1)
        monkeypatch.setattr(enhancing, "_MOST_HELD", 1)

    in_process = property(lambda self: not self.is_chosen, lambda *_: None)
    monkeypatch.setattr(Session, "in_process", in_process, raising=False)
    return start


@pytest.fixture
def planned(monkeypatch):
    """The ids that are checked file by file, rather than by a receipt."""
    ids, plan = set(), partition_outputs.PartitionOutputs.plan

    def noting(self, *given):
        ids.update(self.names)
        plan(self, *given)

    monkeypatch.setattr(partition_outputs.PartitionOutputs, "plan", noting)
    return ids


def rows(*ids):
    return "".join(f"{id},{id}.wav,{n},{id}.txt\n" for n, id in enumerate(ids))


def cut(id, stem):
    sources = [{"type": "file", "channels": [0], "source": f"{stem}.wav"}]
    recording = {"id": stem, "sources": sources, "sampling_rate": RATE}
    return {"id": id, "start": 0.05, "duration": 0.1, "channel": 0, "recording": recording}


def enhance(source, out, **options):
    return dsense.enhance(source, out, **{"enhancer": "mmse", "progress": False, **options})


def files(folder):
    found = (x for x in folder.rglob("*") if x.is_file() and ".dsense" not in x.parts)
    contents = {x.relative_to(folder).as_posix(): x.read_bytes() for x in found}
    return {x: gzip.decompress(y) if x.endswith(".gz") else y for x, y in contents.items()}


@pytest.mark.parametrize("name", ["", "list.csv", "nemo.jsonl"])
def test_partitions_hold_the_whole_corpus(source, tiny, name):
    whole = read_corpus(source / name)
    tiny()
    found = list_corpus(CorpusSource(source / name), None)
    parts = [each.read() for each in found.partitions]
    assert len(parts) > 3 and found.has_clean == whole.has_clean and found.notes == whole.notes
    assert [x for each in parts for x in each.recordings] == whole.recordings
    for field in ("rejected", "unpaired"):
        causes = sorted(x.cause for each in parts for x in getattr(each, field))
        assert causes == sorted(x.cause for x in getattr(whole, field))


def test_a_new_entry_changes_few_partitions(monkeypatch):
    monkeypatch.setattr(listing, "PARTITION_SIZE", 20)
    names = [f"{number:05}" for number in range(5_000)]
    before, after = ({*map(tuple, listing.cut(x, str))} for x in (names, ["new", *names]))
    assert len(before) > 100 and max(map(len, before)) <= 100 and len(after - before) <= 2


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("", {}),
        ("", {"split": True}),
        ("list.csv", {}),
        ("list.csv.gz", {"where": "snr > 3.5"}),
        ("good.csv", {"where": "n > 0"}),
        ("nemo.jsonl", {}),
        ("nemo.json", {}),
        ("cuts.jsonl.gz", {}),
        ("voice.tsv", {}),
        ("kaldi", {}),
    ],
)
def test_many_partitions_give_what_one_gives(tmp_path, source, tiny, name, options):
    def two_runs():
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        outcomes = [enhance(source / name, tmp_path / "out", **options) for _ in range(2)]
        return [replace(x, hours=round(x.hours, 9)) for x in outcomes], files(tmp_path / "out")

    expected = two_runs()
    tiny()
    assert two_runs() == expected and expected[0][0].done == expected[0][1].reused > 1


@pytest.mark.parametrize("name", ["again.jsonl.gz", "again.json", "again.tsv"])
def test_rows_that_repeat_a_recording_keep_their_places(tmp_path, source, tiny, name):
    def listed(*rows):
        entries = [{"audio_filepath": f"{x[0]}.wav", "text": x} for x in rows]
        content = {
            "again.jsonl.gz": gzip.compress("\n".join(map(json.dumps, entries)).encode()),
            "again.json": json.dumps(entries).encode(),
            "again.tsv": "\n".join(
                ["path\tsentence", *(f"{x[0]}.wav\t{x}" for x in rows)]
            ).encode(),
        }
        (source / name).write_bytes(content[name])
        enhance(source / name, tmp_path / "out")
        return re.findall(r"\b\w#\d+", files(tmp_path / "out")[name].decode())

    tiny()
    rows = [f"{stem}#{number}" for number, stem in enumerate("abeababeeba")]
    assert listed(*rows) == rows
    assert listed(*(rows := [*rows[:2], "b#99", *rows[2:]])) == rows


def test_a_survey_in_partitions_is_the_same(tmp_path, source, tiny):
    def surveyed():
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        return dsense.survey(source / "list.csv", tmp_path / "out", clips=2), files(
            tmp_path / "out"
        )

    expected = surveyed()
    tiny()
    assert surveyed() == expected and expected[0].done == 5


def test_a_dry_run_draws_the_same_sample(tmp_path, source, tiny):
    def estimated():
        facts = enhance(source, tmp_path / "out", dry_run=True).facts
        return [facts[name] for name in ("recordings", "sampled", "audio_hours", "disk_gb")]

    expected = estimated()
    tiny()
    assert estimated() == pytest.approx(expected)
    assert expected[:3] == pytest.approx([8, 8, 8 * 0.25 / 3600], rel=0.1)


def test_a_receipt_never_hides_a_change(tmp_path, source, speech, tiny, planned):
    manifest, out = source / "good.csv", tmp_path / "out"

    def night(**options):
        planned.clear()
        return enhance(manifest, out, **options)

    tiny()
    assert night().done == 4
    record = (out / ".dsense/outputs.jsonl").read_bytes()
    assert (night().reused, planned) == (4, set())
    assert (out / ".dsense/outputs.jsonl").read_bytes() == record

    before = (source / "a.wav").stat()
    write(source / "a.wav", speech / 3)
    os.utime(source / "a.wav", ns=(before.st_atime_ns, before.st_mtime_ns))
    (out / "e.wav").unlink()
    assert (night().done, planned) == (2, {"a", "e"})

    (source / "b.txt").write_text("a label that came later")
    assert (night().done, planned) == (0, {"b"})
    assert str(source / "b.txt") in (out / "good.csv").read_text()
    expected = (out / "good.csv").read_text()
    (out / "good.csv").unlink()
    assert (night().done, planned, (out / "good.csv").read_text()) == (0, set(), expected)

    (out / "b.wav").write_text("edited")
    assert [list(causes(night())) for _ in range(2)] == [["b"]] * 2
    (out / "b.wav").unlink()
    assert night(max_attenuation_db=6).done == 4 and night().done == 4

    manifest.write_text("id,noisy,n,label_path\n" + rows("a", "b", "e"))
    assert [night().facts["without_input"] for _ in range(2)] == [["é.wav"]] * 2
    assert night(prune=True).facts["pruned"] == ["é.wav"] and not planned
    for path in out.glob(".dsense/receipts/*/*"):
        path.write_bytes(path.read_bytes()[:-20])
    assert (night().reused, planned) == (3, {"a", "b", "e"})


def test_a_receipt_watches_the_labels_that_are_cut(tmp_path, source, tiny, planned):
    tiny()
    enhance(source / "nemo.json", tmp_path / "out")
    planned.clear()
    (source / "e.rttm").write_text("SPEAKER e 1 0.15 0.05 <NA> <NA> s2 <NA> <NA>\n")
    assert (enhance(source / "nemo.json", tmp_path / "out").done, planned) == (0, {"4"})
    assert "s2" in (tmp_path / "out/.aligned/rttm_filepath/4.rttm").read_text()


@pytest.mark.parametrize(
    ("row", "refusal"),
    [
        ("a.wav/x,e.wav", "both a and a.wav/x"),
        ("a.wav,e.wav", "both a and a.wav"),
        ("theirs,e.wav", "dsense did not write"),
        ("other,e.wav", "another `dsense enhance` job"),
        ("kept,e.wav", "this is an input"),
    ],
)
def test_a_late_partition_is_refused_before_any_work(tmp_path, source, speech, tiny, row, refusal):
    manifest, out = source / "two.csv", tmp_path / "out"
    enhance(write(tmp_path / "other.wav", speech), out)
    write(out / "theirs.wav", speech)
    os.link(source / "b.wav", out / "kept.wav")
    tiny()
    manifest.write_text(start := "id,noisy\na,a.wav\nb,b.wav\n")
    enhance(manifest, out)
    manifest.write_text(f"{start}new,e.wav\nnewer,e.wav\n{row}\n")
    before = files(out)
    with pytest.raises(dsense.DsenseError, match=refusal):
        enhance(manifest, out, overwrite=refusal == "this is an input")
    assert files(out) == before


def test_the_votes_on_a_move_count_over_all_partitions(tmp_path, source, speech, tiny):
    tiny()
    enhance(source, tmp_path / "out")
    write(source.rename(tmp_path / "moved") / "a.flac", speech)
    outcome = enhance(tmp_path / "moved", tmp_path / "out")
    assert (outcome.done, outcome.reused, outcome.failures) == (1, len(NAMES) - 1, [])


@pytest.mark.parametrize("by_link", [False, True])
def test_a_job_that_lost_its_outputs_takes_them_back(tmp_path, source, speech, tiny, by_link):
    """Otherwise the record would let another corpus prune them."""
    out, other, link = tmp_path / "out", tmp_path / "other", tmp_path / "link"
    if by_link:
        shutil.copytree(source, other)
    tiny()
    for old, new in (source, source), (source, other), (other, source):
        if by_link:
            link.unlink(missing_ok=True)
            link.symlink_to(new)
        enhance(link if by_link else old.rename(new), out)
    assert len(list(out.glob(".dsense/receipts/*"))) == 1
    shutil.rmtree(other, ignore_errors=True)
    write(other / "new.wav", speech)
    enhance(other, out, prune=True)
    assert set(files(out)) == {*NAMES, "new.wav"}


def test_a_receipt_does_not_cover_what_another_job_wrote_meanwhile(
    tmp_path, source, tiny, monkeypatch
):
    out, publish = tmp_path / "out", partition_outputs.PartitionOutputs.publish

    def interrupted(self, results):
        publish(self, results)
        if "e" in self.names:
            monkeypatch.setattr(partition_outputs.PartitionOutputs, "publish", publish)
            enhance(source / "e.wav", out, max_attenuation_db=3)

    tiny()
    monkeypatch.setattr(partition_outputs.PartitionOutputs, "publish", interrupted)
    enhance(source, out)
    assert enhance(source, out).done == 1


def test_receipts_do_not_outlive_the_record(tmp_path, source, tiny):
    tiny()
    enhance(source, out := tmp_path / "out")
    (out / ".dsense/outputs.jsonl").unlink()
    assert enhance(source, out, overwrite=True).done == len(NAMES)


def test_an_output_is_pruned_once_the_last_input_that_used_it_is_gone(tmp_path, source, tiny):
    tiny()
    for each in source, shutil.copytree(source, tmp_path / "copy"):
        enhance(each, out := tmp_path / "out")
    (source / "e.wav").unlink()
    assert enhance(source, out, prune=True).facts["pruned"] == []
    shutil.rmtree(tmp_path / "copy")
    assert enhance(source, out, prune=True).facts["pruned"] == ["e.wav"]


def test_tables_with_a_long_transcript_are_joined():
    text, limit = "word " * 30_000, csv.field_size_limit(131_072)  # Python's own
    contents = [f"id,text\na,{text}\n".encode(), b"id,language\nb,en\n"]
    joined = b"".join(joined_tables("x.csv", lambda: contents)).decode()
    csv.field_size_limit(limit)
    assert joined.splitlines() == ["id,text,language", f"a,{text},", "b,,en"]


def test_kaldi_takes_an_empty_table_and_any_name_for_out(tmp_path, source, tiny):
    tiny()
    (source / "kaldi/utt2lang.gz").write_bytes(gzip.compress(b""))
    enhance(source / "kaldi", out := tmp_path / "caf\udce9")
    assert os.fsencode(out / "u1.wav") in (out / "wav.scp").read_bytes()
    assert zlib.decompress((out / "utt2lang.gz").read_bytes(), wbits=31) == b""


@pytest.mark.slow
def test_workers_check_the_receipts_of_a_large_job(
    tmp_path, source, tiny, planned, monkeypatch, on
):
    tiny()
    monkeypatch.setattr(receipts, "_MOST_CHECKED_HERE", 1)
    assert enhance(source, tmp_path / "out", **on).done == len(NAMES)
    planned.clear()
    (tmp_path / "out/e.wav").unlink()
    assert (enhance(source, tmp_path / "out", **on).done, planned) == (1, {"e"})


def test_collections_on_the_disk_are_as_pythons_own():
    names = ["b", "a\udc80", "é", "a\U0001f600", "", "b", 'a"\\', "a\uffff"]
    assert list(DiskSet(names)) == sorted(set(names)) and len(DiskSet(names)) == len(names) - 1
    pairs = [(name, [number]) for number, name in enumerate(names)]
    assert dict(DiskDict(pairs)) == dict(pairs) and not DiskSet()


def test_a_journal_survives_a_line_that_was_cut_short(tmp_path):
    name, path = 'é"\\\udc80', tmp_path / "journal.jsonl"
    Journal(path).add([[name, key] for key in "123456"])
    path.write_bytes(path.read_bytes()[:-3])
    journal = Journal(path)
    assert journal.entries == {name: [["5"], ["4"]]}
    journal.add([[name, "7"]])
    journal.compact()
    assert journal.entries == Journal(path).entries == {name: [["7"], ["5"]]}
    assert path.read_text().count("[") == 2
