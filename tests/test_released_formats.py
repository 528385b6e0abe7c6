"""Stores and models that earlier versions wrote must keep opening, whole.

Each archive in tests/formats has a tiny corpus, and the store, the model and the outputs that were
made of it when that format was current. Add one for a new format; never regenerate one.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from helpers import load, read

import dsense


@pytest.fixture(
    params=sorted(Path(__file__).with_name("formats").glob("*.zip")), ids=lambda p: p.stem
)
def old(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def test_an_old_store_is_whole_and_up_to_date(old, on):
    before = load(old / "store")
    assert before.mask.dims == ("utterance", "algorithm", "frame", "frequency")
    assert dsense.train(old / "store", old / "retrained", **on).done == before.sizes["utterance"]
    outcome = dsense.extract(old / "pairs.csv", old / "store", pipeline=old / "tiny.toml", **on)
    assert (outcome.done, outcome.reused) == (0, 2)
    xr.testing.assert_equal(load(old / "store"), before)


def test_an_old_model_gives_the_same_audio(old, on):
    dsense.enhance(old / "pairs.csv", old / "again", model=old / "model", **on)
    for name in ("u00.wav", "u01.wav"):
        np.testing.assert_allclose(read(old / "again" / name), read(old / "out" / name), atol=1e-3)
