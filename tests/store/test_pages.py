"""A corpus of many partitions and a store of many pages must give what one of each gives."""

import itertools
import os
import shutil
import tarfile

import numpy as np
import pytest
import xarray as xr
from helpers import causes, load, write

import dsense
from dsense.corpus import listing
from dsense.jobs.session import Session
from dsense.store import layout
from dsense.store.pages import Page

PIPELINE = "[stft]\nframe_samples = 256\nhop_samples = 128\n[enhancers.mmse]\n"


class Corpus:
    """A manifest of tiny recordings, by `rows` of id and level."""

    def __init__(self, folder, on, count=40):
        self.folder, self._on, self._seeds, self.rows = folder, on, itertools.count(), {}
        (folder / "one.toml").write_text(PIPELINE)
        for number in range(count):
            self.put(f"r{number:02d}", str(number))

    def put(self, id, level="1", channels=1):
        noise = np.random.default_rng(next(self._seeds)).standard_normal((600, channels))
        write(self.folder / f"{id}.wav", noise / 10)
        self.rows[id] = level

    def extract(self, store="paged", **options):
        lines = ["id,noisy,level", *(f"{id},{id}.wav,{x}" for id, x in self.rows.items())]
        (manifest := self.folder / "list.csv").write_text("\n".join(lines))
        with pytest.MonkeyPatch.context() as patch:
            if store == "paged":
                patch.setattr(listing, "PARTITION_SIZE", 3)
                patch.setattr(layout, "ROWS_PER_PAGE", 16)
                patch.setattr(layout, "ROWS_PER_LEDGER_CHUNK", 16)
            options = {"pipeline": self.folder / "one.toml", **self._on, **options}
            return dsense.extract(manifest, self.folder / store, **options)

    def extract_both(self):
        """The whole store does without what it kept of the last run."""
        (self.folder / "whole/ledger/pages.json").unlink(missing_ok=True)
        paged, whole = self.extract(), self.extract("whole")
        stores = [load(self.folder / name) for name in ("paged", "whole")]
        xr.testing.assert_identical(*stores)
        assert stores[0].level.dtype == stores[1].level.dtype
        assert (paged.done, paged.reused, paged.hours) == pytest.approx(
            (whole.done, whole.reused, whole.hours)
        )
        assert paged.failures == whole.failures
        assert [x.replace("paged", "whole") for x in paged.notes] == whole.notes
        return paged, stores[0]


@pytest.fixture
def corpus(tmp_path, on):
    return Corpus(tmp_path, on)


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that are probed, and the first rows of the pages that are read."""
    files, pages, probe, read = [], set(), Session.probe, Page.__init__

    def probing(self, locations, home):
        files.extend(each.path.stem for each in locations)
        probe(self, locations, home)

    monkeypatch.setattr(Session, "probe", probing)
    monkeypatch.setattr(Page, "__init__", lambda *x: pages.add(x[-1].start) or read(*x))
    return files, pages


@pytest.mark.slow
def test_nights_of_edits(corpus):
    _, store = corpus.extract_both()
    assert store.level.dtype == np.int64 and (corpus.folder / "paged/level/c/2").exists()

    corpus.put("r05")
    corpus.put("r07x", "", channels=2)
    corpus.rows = dict(sorted(corpus.rows.items()))
    (corpus.folder / "r20.wav").write_text("not audio")
    del corpus.rows["r33"]
    outcome, store = corpus.extract_both()
    assert (outcome.done, outcome.reused, list(causes(outcome))) == (2, 37, ["r20"])
    assert store.utterance[~store.listed].values.tolist() == ["r20", "r33"]
    assert store.level.dtype == np.float64
    assert "r20.wav" in (corpus.folder / "paged/ledger/failures.csv").read_text()

    corpus.put("r20", "loud")
    corpus.rows = dict(reversed(corpus.rows.items())) | {"r33": "33"}
    outcome, store = corpus.extract_both()
    assert (outcome.done, outcome.reused, bool(store.listed.all())) == (1, 40, True)
    assert store.level.values[[0, 20]].tolist() == ["0", "loud"]


@pytest.mark.slow
def test_a_night_reads_only_what_has_changed_or_failed(corpus, reads):
    (files, pages), store = reads, corpus.folder / "paged"
    (corpus.folder / "r20.wav").write_text("not audio")
    corpus.extract()
    before = load(store)

    def night():
        files.clear(), pages.clear()
        outcome = corpus.extract()
        assert list(causes(outcome)) == ["r20"] and outcome.done + outcome.reused == 39
        return outcome.done

    assert (night(), files, pages) == (0, ["r20"], set())
    (store / "mask/c/2/0/0/0").unlink()
    assert night() == 7 and "r00" not in files and 0 not in pages
    (store / "level/c/0").unlink()
    assert night() == 0 and "r39" not in files
    xr.testing.assert_identical(load(store), before)
    corpus.put("r01")
    assert night() == 1 and "r39" not in files and pages == {0}
    assert (night(), files, pages) == (0, ["r20"], set())


@pytest.mark.slow
@pytest.mark.parametrize(
    "step", ["arrays.Arrays.publish", "pages.Page.save", "settled.Settled.save"]
)
def test_a_job_that_dies_is_finished_by_the_next(corpus, step, monkeypatch):
    corpus.extract()
    corpus.put("r02", "low")
    for number in range(10):
        corpus.put(f"s{number}")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(f"dsense.store.{step}", lambda *_: 1 / 0)
        corpus.extract()
    assert not corpus.extract().failures and corpus.extract("whole").done == 50
    xr.testing.assert_identical(load(corpus.folder / "paged"), load(corpus.folder / "whole"))


def test_audio_of_every_kind_can_wait_on_the_disk(tmp_path, on, monkeypatch):
    samples = np.random.default_rng(0).standard_normal((2_000, 2)) / 10
    write(tmp_path / "a.wav", samples)
    with tarfile.open(tmp_path / "b.tar", "w") as shard:
        shard.add(tmp_path / "a.wav", "b.wav")
    files = ["a.wav", "b.tar#b", f"cat {tmp_path}/a.wav |"]
    rows = [
        f"r{n},{x},{x},{y}" for n, (x, y) in enumerate(itertools.product(files, [",", "0.05,1"]))
    ]
    (tmp_path / "list.csv").write_text("\n".join(["id,noisy,clean,offset,use_channels", *rows]))
    (tmp_path / "one.toml").write_text(PIPELINE)
    options = {"pipeline": tmp_path / "one.toml", "allow_commands": True, **on}
    for size in (100, 1):
        monkeypatch.setattr(listing, "PARTITION_SIZE", size)
        assert dsense.extract(tmp_path / "list.csv", tmp_path / str(size), **options).done == 6
    xr.testing.assert_identical(load(tmp_path / "1"), load(tmp_path / "100"))


def test_refusals_look_at_every_partition_before_anything_changes(corpus):
    corpus.put("r00", channels=2)
    corpus.extract()
    before = load(store := corpus.folder / "paged")
    corpus.put("r00@1")
    with pytest.raises(dsense.DsenseError, match="r00 and r00@1 would both have a block"):
        corpus.extract()
    shutil.rmtree(store / "ledger/receipts")
    with pytest.raises(dsense.DsenseError, match="r00 and r00@1 would both have a block"):
        corpus.extract()
    del corpus.rows["r00@1"], corpus.rows["r39"]
    (corpus.folder / "one.toml").write_text(PIPELINE + "smoothing = 0.8\n")
    with pytest.raises(dsense.DsenseError, match="such as r39's, come from other settings"):
        corpus.extract()
    xr.testing.assert_identical(load(store), before)


@pytest.mark.slow
def test_hidden_damage_beside_a_new_block_is_reported_and_then_repaired(corpus):
    corpus.extract()
    file = corpus.folder / "paged/mask/c/2/0/0/0"
    before, content = file.stat(), file.read_bytes()
    file.write_bytes(bytes(200) + content[200:])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    for number in range(3):  # the last partition, which has new rows, does not hold r32
        corpus.put(f"s{number}")
    [note] = corpus.extract().notes
    assert note.startswith("Found damage in 1 other block")
    assert corpus.extract().done == 1 and corpus.extract("whole").done == 43
    xr.testing.assert_identical(load(corpus.folder / "paged"), load(corpus.folder / "whole"))
