"""What a released dsense wrote must keep opening, whole, and its jobs must resume.

Each archive in tests/formats holds a tiny corpus and what was made of it. Add an archive for each
new format, and never regenerate one.

version-1.zip   a store, a linear SVM and its outputs
f3e9a52.zip     a store, a fusion and its outputs; a 48 kHz store; finished `mix` and `score` jobs
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from helpers import load, read, write

import dsense
from dsense.store.catalogue import Store


def unpacked(name, folder):
    shutil.unpack_archive(Path(__file__).with_name("formats") / f"{name}.zip", folder)
    return folder


def audio_in(folder):
    files = (path for path in folder.rglob("*") if path.suffix in (".wav", ".flac"))
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture
def released(tmp_path):
    return unpacked("f3e9a52", tmp_path)


@pytest.mark.parametrize(
    ("archive", "corpus", "store", "pipeline", "count"),
    [
        ("version-1", "pairs.csv", "store", "tiny.toml", 2),
        ("f3e9a52", "pairs.csv", "store", "fusion.toml", 3),
        ("f3e9a52", "wide", "wide-store", "wide.toml", 2),
    ],
)
def test_a_store_is_whole_and_up_to_date(tmp_path, archive, corpus, store, pipeline, count, on):
    old = unpacked(archive, tmp_path)
    before = load(old / store)
    assert before.mask.dims == ("utterance", "algorithm", "frame", "frequency")
    assert not dsense.inspect(old / store, verify=True, **on).failures
    outcome = dsense.extract(old / corpus, old / store, pipeline=old / pipeline, **on)
    assert (outcome.done, outcome.reused) == (0, count)
    xr.testing.assert_equal(load(old / store), before)


def test_a_store_still_trains(tmp_path, on):
    old = unpacked("version-1", tmp_path)
    assert dsense.train(old / "store", old / "retrained", **on).done == 2


def test_a_48_khz_store_has_its_masks(released):
    expected = json.loads((released / "expected.json").read_text())["wide_mask_means"]
    masks = load(released / "wide-store").mask
    assert masks.frequency[-1] == 24_000
    means = {label: float(masks.sel(utterance=label).mean()) for label in masks.utterance.values}
    assert means == pytest.approx(expected)


@pytest.mark.parametrize(
    ("archive", "corpus", "out"),
    [
        ("version-1", "pairs.csv", "out"),
        ("f3e9a52", "pairs.csv", "out"),
        ("f3e9a52", "wide", "wide-out"),
    ],
)
def test_a_model_gives_the_same_audio(tmp_path, archive, corpus, out, on):
    old = unpacked(archive, tmp_path)
    outcome = dsense.enhance(old / corpus, old / "again", model=old / "model", **on)
    names = audio_in(old / out)
    assert outcome.done == len(names)
    for name in names:
        np.testing.assert_allclose(read(old / "again" / name), read(old / out / name), atol=1e-3)


def test_a_trained_fusion_is_up_to_date(released, on, torch):
    outcome = dsense.train(released / "store", released / "model", **on)
    assert (outcome.done, outcome.reused) == (0, 3)


@pytest.mark.parametrize(
    ("corpus", "out", "lost"), [("pairs.csv", "out", "u1.flac"), ("wide", "wide-out", "mono.flac")]
)
def test_an_output_folder_resumes(released, corpus, out, lost, on):
    before = audio_in(released / out)
    (released / out / lost).unlink()
    outcome = dsense.enhance(released / corpus, released / out, model=released / "model", **on)
    assert (outcome.done, outcome.reused, outcome.failures) == (1, len(before) - 1, [])
    assert audio_in(released / out).keys() == before.keys()


def test_a_mixed_set_resumes(released, on):
    before = audio_in(released / "mixed")
    outcome = dsense.mix(released / "clean", released / "noise", released / "mixed", count=2, **on)
    assert (outcome.done, outcome.reused) == (0, 2)
    assert audio_in(released / "mixed") == before


def test_a_folder_of_scores_takes_a_new_report(released, on):
    expected = json.loads((released / "expected.json").read_text())["sdr"]
    outcome = dsense.score(
        released / "out",
        reference=released / "pairs.csv",
        out=released / "scores",
        metrics=["sdr"],
        clips=0,
        **on,
    )
    assert not outcome.failures
    assert {name: line["sdr"] for name, line in outcome.systems.items()} == pytest.approx(expected)


def test_extracting_again_keeps_the_fingerprints_that_a_model_was_validated_by(released, on):
    def fingerprints():
        return [each.fingerprint for each in Store(released / "store").blocks]

    before = fingerprints()
    dsense.extract(
        released / "pairs.csv", released / "store", pipeline=released / "fusion.toml", **on
    )
    assert fingerprints() == before and all(before)


def test_a_model_is_trained_again_in_its_own_folder(tmp_path, on):
    old = unpacked("version-1", tmp_path)
    [before], path = (old / "model").glob("arrays-*"), old / "tiny.toml"
    write(old / "noisy/u00.wav", 0.9 * read(old / "noisy/u00.wav"))
    outcome = dsense.extract(old / "pairs.csv", old / "store", pipeline=path, overwrite=True, **on)
    assert (outcome.done, outcome.failures) == (1, [])
    assert dsense.train(old / "store", old / "model", **on).done == 2
    [after] = (old / "model").glob("arrays-*")
    assert after != before
