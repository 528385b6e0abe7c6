"""A function member that asks for batches."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import RATE, causes, load, read, sentence, with_noise, write
from shard_makers import tar_files, write_tar

import dsense

BATCHED = """
import members

def enhance(batch, rate_hz):
    with open("sizes.txt", "a") as log:
        print(len(batch), file=log)
    if any(len(each) < rate_hz for each in batch):
        raise ValueError("too short")
    return [members.wiener(each, rate_hz) for each in batch]

def forgetful(batch, rate_hz):
    return batch[1:]
"""
MEMBERS = """
[enhancers.single]
function = "members.py:wiener"
[enhancers.batched]
function = "batched.py:enhance"
batch_size = 4
"""


@pytest.fixture
def chosen(tmp_path):
    """The pipeline file. Beside it are five files to enhance."""
    shutil.copy(Path(__file__).parents[1] / "members.py", tmp_path)
    (tmp_path / "batched.py").write_text(BATCHED)
    (tmp_path / "own.toml").write_text(MEMBERS)
    for number in range(5):
        write(tmp_path / f"in/{number}.wav", with_noise(sentence(number))[: 20_000 + 999 * number])
    return tmp_path / "own.toml"


def sizes_over_one(folder):
    return [x for x in map(int, (folder / "sizes.txt").read_text().split()) if x > 1]


@pytest.mark.slow
def test_enhance_gives_the_same_audio_in_batches_and_a_bad_file_fails_alone(tmp_path, chosen, on):
    write(tmp_path / "in/short.wav", sentence(0)[4_000:9_000])
    options = {"pipeline": chosen, "enhancer": "batched"}
    assert causes(dsense.enhance(tmp_path / "in", tmp_path / "out", **options, **on)).keys() == {
        "short"
    }
    assert sizes_over_one(tmp_path) == [4, 2]
    single = dsense.load(pipeline=chosen, enhancer="single")
    for name in ("0.wav", "4.wav"):  # from the batch that failed, and from the other
        expected = single.enhance(read(tmp_path / "in" / name), RATE)
        np.testing.assert_allclose(read(tmp_path / "out" / name), expected, atol=1e-4)


@pytest.mark.slow
def test_extract_runs_each_block_once(tmp_path, chosen, on):
    assert not dsense.extract(tmp_path / "in", tmp_path / "store", pipeline=chosen, **on).failures
    # One call may be for the test sentence.
    assert (tmp_path / "sizes.txt").read_text().split() in (["1", "4", "1"], ["4", "1"])
    np.testing.assert_array_equal(*load(tmp_path / "store").mask.transpose("algorithm", ...))


@pytest.mark.slow
def test_the_records_of_a_shard_go_in_batches_too(tmp_path, chosen, on):
    shard = write_tar(tmp_path / "a.tar", tar_files(range(6)))
    outcome = dsense.enhance(shard, tmp_path / "out", pipeline=chosen, enhancer="batched", **on)
    assert outcome.done == 6 and sizes_over_one(tmp_path) == [4, 2]


def test_a_list_of_another_length_is_refused(chosen):
    chosen.write_text(MEMBERS.replace(":enhance", ":forgetful"))
    with pytest.raises(dsense.DsenseError, match="expected a list of 1 signals, got 0"):
        dsense.load(pipeline=chosen, enhancer="batched").enhance(sentence(0), RATE)
