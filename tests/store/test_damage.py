"""Stores and models whose descriptions were cut short."""

import json
import shutil

import pytest
import xarray as xr
from helpers import causes, load

import dsense
from dsense.store.catalogue import Store, damaged_files


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def test_each_metadata_file_is_found_and_restored(own_store):
    stft, files = Store(own_store).description.stft, sorted(own_store.rglob("zarr.json"))
    before = [json.loads(file.read_text()) for file in files]
    for file in files:
        content = file.read_bytes()
        cut(file)
        assert damaged_files(own_store) == [file.relative_to(own_store).as_posix()]
        file.write_bytes(content)
    for number, file in enumerate(files):
        file.unlink() if number % 2 else cut(file)
    with Store.writing(own_store, stft):
        after = [json.loads(file.read_text()) for file in files]
    for old, new in zip(before, after, strict=True):
        assert {"consolidated_metadata": None} | old == {"consolidated_metadata": None} | new


@pytest.mark.parametrize("node", ["", "speaker/", "ledger/", "ledger/mask/", "mask/"])
def test_verify_names_cut_metadata_and_extract_repairs_it_for_free(
    own_store, store, pairs, on, node
):
    cut(own_store / f"{node}zarr.json")
    assert list(causes(dsense.inspect(own_store, verify=True, **on))) == [f"{node}zarr.json"]
    assert dsense.extract(pairs, own_store, **on).reused == 20
    assert not damaged_files(own_store)
    xr.testing.assert_identical(load(own_store), load(store))


def test_a_cut_chunk_of_a_column_is_repaired(own_store, store, pairs, on):
    cut(own_store / "speaker/c/0")
    assert list(causes(dsense.inspect(own_store, verify=True, **on))) == ["speaker"]
    assert dsense.extract(pairs, own_store, **on).reused == 20
    xr.testing.assert_identical(load(own_store), load(store))


def test_a_reader_is_told_how_to_repair(own_store, tmp_path):
    cut(own_store / "ledger/mask/zarr.json")
    with pytest.raises(
        dsense.DsenseError, match=r"ledger/mask/zarr.json: damaged. Run `dsense ext"
    ):
        dsense.train(own_store, tmp_path / "model")


def test_a_cut_root_with_no_copy_is_not_called_a_strangers_folder(own_store, pairs):
    (own_store / "ledger/root.json").unlink()
    cut(own_store / "zarr.json")
    with pytest.raises(dsense.DsenseError, match=r"zarr.json: damaged"):
        dsense.extract(pairs, own_store)


def test_a_cut_model_description_is_named_by_each_reader(model, pairs, tmp_path):
    cut((own := shutil.copytree(model, tmp_path / "model")) / "model.json")
    for verb in (dsense.load, dsense.inspect, lambda x: dsense.enhance(pairs, tmp_path, model=x)):
        with pytest.raises(dsense.DsenseError, match=r"model.json: damaged or cut short"):
            verb(own)


def test_a_run_names_its_cut_model_before_it_extracts(model, pairs, small, tmp_path):
    cut(shutil.copytree(model, tmp_path / "model") / "model.json")
    with pytest.raises(dsense.DsenseError, match=r"model.json: damaged.*--overwrite"):
        dsense.run(small, tmp_path, train=pairs, test=pairs)
    assert not (tmp_path / "train.zarr").exists()
