import doctest
import gzip
import math
from pathlib import Path

import numpy as np
import pytest

from dsense import DsenseError
from dsense.audio.locations import Location
from dsense.corpus import base, folders
from dsense.corpus.base import Enhanced, Recording
from dsense.corpus.inputs import read_corpus
from dsense.fs import tables, texts
from dsense.fs.tables import Table, csv_text, number_in

CLEAN = 'id,noisy,clean,text\na,n/a.wav,c/a.wav,"one, two"\n007,n/b.wav,c/b.wav,zwölf\n'


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def at(root, *names):
    return [Location(root / name) for name in names]


def manifest(folder, text, encoding="utf-8"):
    (folder / "list.csv").write_bytes(text.encode(encoding))
    return read_corpus(folder / "list.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace('"one; two"', "one, two"),
        CLEAN.replace(",", "\t").replace('"one\t two"', "one, two"),
        CLEAN.replace("id,noisy,clean,text", " ID , Noisy,CLEAN,Text,,"),
        "Noisy pairs, March\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("007", "id,noisy,clean,text\n007"),
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, text):
    corpus = manifest(tmp_path, text)
    assert corpus.recordings == [
        Recording("a", *at(tmp_path, "n/a.wav", "c/a.wav"), {"text": "one, two"}),
        Recording("007", *at(tmp_path, "n/b.wav", "c/b.wav"), {"text": "zwölf"}),
    ]
    assert not corpus.rejected


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("", "utf-8", "it is empty"),
        ("name,path\na,a.wav\n", "utf-8", "no header row with the columns id and noisy"),
        ("id,noisy\n", "utf-8", "no audio found"),
        ("id,noisy\na,a,b.wav\n", "utf-8", "line 2: 3 cells under 2 columns"),
        ("id,noisy,Noisy\na,a.wav,b.wav\n", "utf-8", "two columns are named 'noisy'"),
        ("id,noisy,text\na,a.wav,こんにちは世界です\n", "shift_jis", "not text in UTF-8"),
    ],
)
def test_an_ambiguous_manifest_is_refused_with_its_cause(tmp_path, text, encoding, cause):
    with pytest.raises(DsenseError, match=rf"list\.csv.*{cause}"):
        manifest(tmp_path, text, encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["zwölf", "ÉÀ", "été à côté", "“5 €” … µs ±3°", "Søren"])
def test_a_manifest_is_read_in_each_encoding_that_excel_saves(tmp_path, text, encoding):
    corpus = manifest(tmp_path, f"id;noisy;text\r\na;a.wav;{text}\r\n", encoding)
    assert corpus.recordings[0].columns == {"text": text}
    assert any("Windows-1252" in note for note in corpus.notes) == (encoding == "cp1252")


def test_utf_8_is_never_taken_for_another_encoding(tmp_path):
    rng = np.random.default_rng(0)
    firsts = [0x41, 0x41, 0xA1, 0xC0, 0x300, 0x400, 0xE01, 0x2000, 0x4E00, 0xD55C, 0x1F600]
    for length in rng.integers(1, 12, 300):
        text = "".join(map(chr, rng.choice(firsts, length) + rng.integers(0, 60, length)))
        (tmp_path / "text").write_text(text := f"id,noisy\nx,noisy/{text}.wav", encoding="utf-8")
        assert texts.read_text(tmp_path / "text") == text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a,x.wav,,", "line 2 and line 3 both have the id 'a'"),
        ("a,,c.wav,", "line 3: the noisy cell is empty"),
        ("a,x.wav,ftp://example.invalid/c.wav,", "line 3: a URL in a manifest"),
        ("x,x.wav,,one,two", "line 3: 5 cells under 4 columns"),
        ('x,x.wav,,"So', "line 3: a quotation mark"),
    ],
)
def test_a_bad_line_costs_only_itself(tmp_path, line, cause):
    corpus = manifest(tmp_path, f'id,noisy,clean,text\na,a.wav,,\n{line}\nb,b.wav,,"1\n2"\n')
    [failure] = corpus.rejected
    assert cause in failure.cause and failure.id not in ("a", "b")
    outputs = {id: Enhanced(Path("/out"), f"{id}.flac", 8_000, 1) for id in "abx"}
    assert corpus.rewriter.write_manifest(outputs) == {
        "list.csv": b'id,noisy,clean,text\na,a.flac,,\nb,b.flac,,"1\n2"\n'
    }


def test_a_row_with_a_blank_cell_fails_alone(tmp_path):
    corpus = manifest(tmp_path, "id,noisy,clean\na,a.wav,c.wav\n,b.wav,d.wav\nc,,e.wav\nd,f.wav,\n")
    assert [recording.id for recording in corpus.recordings] == ["a", "d"]
    assert [failure.id for failure in corpus.rejected] == ["line 3", "c"]
    assert [failure.id for failure in corpus.unpaired] == ["d"]


def test_a_folder_is_searched_in_depth_and_ids_never_collide(tmp_path):
    touch(tmp_path, "a/1.wav", "a/1.flac", "b/1.WAV", "v1.2.mp3", "x.wav", "x.wav.flac")
    touch(tmp_path, "notes.txt", "._1.wav", ".trash/2.wav")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    ids = [recording.id for recording in read_corpus(tmp_path).recordings]
    assert ids == ["a/1.flac", "a/1.wav", "b/1", "v1.2", "x", "x.wav.flac"]


def test_a_paired_folder_names_what_lacks_a_side(tmp_path):
    touch(tmp_path, "Noisy/s/a.wav", "Clean/s/a.flac", "Noisy/b.wav", "Clean/c.wav")
    corpus = read_corpus(tmp_path)
    assert {each.id: each.clean for each in corpus.recordings} == {
        "b": None,
        "s/a": Location(tmp_path / "Clean/s/a.flac"),
    }
    assert [failure.id for failure in corpus.unpaired] == ["b", "c"]


def test_an_empty_folder_says_where_it_looked(tmp_path):
    with pytest.raises(DsenseError, match=r"no audio found.*below it.*\.wav"):
        read_corpus(tmp_path)


def test_formulas_are_written_as_text_and_read_back(tmp_path):
    cells = ["=1+1", "-x", "@a", "+1", "'=a", "-3.5", "'tis"]
    text = csv_text(["id"], ({"id": cell} for cell in cells))
    assert text.split() == ["id", "'=1+1", "'-x", "'@a", "'+1", "''=a", "-3.5", "'tis"]
    assert [row["id"] for row in Table.parse(tmp_path, text, [["id"]]).rows.values()] == cells


@pytest.mark.parametrize(
    "text",
    [
        "id,noisy,speaker\nx,noisy/s/a.wav,ann",
        "id,noisy,speaker\nx,D:\\noisy\\moved\\Noisy\\s\\a.wav,ann",
        "noisy,speaker\ns/a.wav,ann",
        "Speakers\nID;Speaker\ns/a;ann\ngone;bob",
    ],
)
def test_a_paired_folders_manifest_finds_its_files(tmp_path, text):
    touch(tmp_path, "noisy/s/a.wav", "clean/s/a.wav", "noisy/a.wav", "clean/a.wav")
    (tmp_path / "manifest.csv").write_text(text)
    assert [each.columns for each in read_corpus(tmp_path).recordings] == [{}, {"speaker": "ann"}]


def test_a_paired_folders_manifest_that_does_not_fit_is_refused(tmp_path):
    touch(tmp_path, "noisy/a.wav", "clean/a.wav")
    (tmp_path / "manifest.csv").write_text("id,speaker\nb,ann")
    with pytest.raises(DsenseError, match="none of its rows"):
        read_corpus(tmp_path)


def test_a_paired_folders_manifest_names_its_odd_rows(tmp_path):
    touch(tmp_path, "noisy/a.wav", "clean/a.wav")
    (tmp_path / "manifest.csv.gz").write_bytes(gzip.compress(b"id,text\na,one\na,two\nb,three"))
    corpus = read_corpus(tmp_path)
    assert corpus.recordings[0].columns == {"text": "one"}
    assert "line 3: a second row" in corpus.rejected[0].cause and "line 4" in corpus.notes[0]


@pytest.mark.parametrize(
    ("cell", "text"),
    [('"He said ""no"""', 'He said "no"'), ("la" * 99_000, "la" * 99_000)],
    ids=["quoted", "long"],
)
def test_a_sentence_is_read_as_it_was_typed(tmp_path, cell, text):
    corpus = manifest(tmp_path, f"id\tnoisy\tsentence\na\ta.wav\t{cell}\n")
    assert corpus.recordings[0].columns == {"sentence": text}


@pytest.mark.parametrize(
    ("text", "strictly", "loosely"),
    [
        ("-7", -7, -7),
        ("2.50", 2.5, 2.5),
        ("1e-05", 1e-5, 1e-5),
        ("-inf", -math.inf, -math.inf),
        ("007", math.nan, 7),
        ("1234567890123456", math.nan, 1234567890123456),
        ("\N{MINUS SIGN}2,5", math.nan, -2.5),
        ("1_12", math.nan, math.nan),
        ("", math.nan, math.nan),
    ],
)
def test_a_cell_is_a_number_only_if_nothing_is_lost(text, strictly, loosely):
    np.testing.assert_equal([number_in(text), number_in(text, loosely=True)], [strictly, loosely])


def test_a_kaldi_manifest_lists_only_the_outputs(tmp_path):
    files = {"wav.scp": "b b.wav\na a.wav\nc c.wav", "utt2spk": "a s\nb s\nc t", "utt2dur": "a 9"}
    for name, text in (files | {"spk2utt": "s a b\nt c"}).items():
        (tmp_path / name).write_text(text)
    outputs = {id: Enhanced(Path("/out"), f"{id}.wav", 8_000, 4_000) for id in "ba"}
    assert read_corpus(tmp_path).rewriter.write_manifest(outputs) == {
        "wav.scp": b"a /out/a.wav\nb /out/b.wav\n",
        "spk2utt": b"s a b\n",
        "utt2dur": b"a 0.5\nb 0.5\n",
        "utt2spk": b"a s\nb s\n",
    }


@pytest.mark.parametrize("module", [base, folders, tables])
def test_the_examples_in_docstrings(module):
    results = doctest.testmod(module)
    assert results.attempted and not results.failed
