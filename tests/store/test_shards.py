"""Shard files that dsense writes itself, against Zarr's own reading and writing."""

import numpy as np
import pytest
import xarray as xr
import zarr
from helpers import load

from dsense.inference.cache import Layer
from dsense.store import shard_files, shards
from dsense.store.catalogue import Store
from dsense.store.layout import CHUNKS_PER_ROW


@pytest.mark.parametrize("lengths", [(0, 1, 10, 11), (60, 0, 59, 25)])
def test_zarr_and_dsense_read_each_others_files(tmp_path, lengths):
    values = np.random.default_rng(0).random((4, 10 * CHUNKS_PER_ROW, 3), np.float32)
    for row, length in zip(values, lengths, strict=True):
        row[length:] = np.nan
    codec = zarr.codecs.BloscCodec(cname="lz4", shuffle="bitshuffle")
    shapes = {"chunks": (1, 10, 3), "shards": values.shape}
    array = zarr.create_array(tmp_path, data=values, compressors=codec, fill_value=np.nan, **shapes)
    file = tmp_path / "c/0/0/0"
    theirs = shard_files.unpack(file.read_bytes(), 4)
    for chunks, row, length in zip(theirs, values, lengths, strict=True):
        np.testing.assert_array_equal(
            shard_files.decompress(chunks, (10, 3))[:length], row[:length]
        )
    ours = [shard_files.compress(x[:n], (10, 3)) for x, n in zip(values, lengths, strict=True)]
    file.write_bytes(b"".join(shard_files.pack(ours[::-1])))
    np.testing.assert_array_equal(array[:], values[::-1])


def test_a_shard_may_be_written_in_several_steps(own_store, store, monkeypatch):
    monkeypatch.setattr(shards, "_BUFFER_BYTES", 200_000)
    old, new = Store(store), Store(own_store)
    blocks, layer = old.stored_blocks()[:16], Layer("waveform", "omlsa")
    (own_store / new.reader.shard_name(0, layer)).unlink()
    shard = shards.Shard(new.reader, blocks, new.description.recipes, new.reader.claim())
    for each in blocks[::-1]:
        shard.put(each, layer, each[layer])
    shard.flush()
    xr.testing.assert_identical(load(own_store), load(store))
