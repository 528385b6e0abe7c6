import numpy as np
import pytest
from helpers import snr_db, write

from dsense.audio.blocks import blocks_of, join
from dsense.audio.files import probe
from dsense.dsp.resampling import resample


@pytest.mark.parametrize(
    ("length", "count"),
    [(1, 1), (60_000, 1), (61_000, 1), (61_001, 2), (120_000, 2), (121_000, 2), (121_001, 3)],
)
def test_joining_unchanged_blocks_gives_the_file_back(tmp_path, length, count):
    samples = np.random.default_rng(0).uniform(-1, 1, (length, 2)).astype(np.float32)
    blocks = blocks_of(probe(write(tmp_path / "a.wav", samples, 1_000, "FLOAT")))
    assert len(blocks) == count
    read = (np.c_[block.read(0, 1_000), block.read(1, 1_000)] for block in blocks)
    np.testing.assert_array_equal(np.concatenate(list(join(read, 1_000))), samples)


def test_a_seam_is_a_smooth_fade():
    joined = np.concatenate(list(join([np.zeros(61_000), np.ones(5_000)], 1_000)))
    assert (len(joined), joined[60_000], joined[61_000]) == (65_000, 0, 1)
    assert 0 <= np.diff(joined).min() <= np.diff(joined).max() < 0.004


@pytest.mark.parametrize("subtype", ["PCM_16", "GSM610"])
def test_a_span_is_the_same_whether_or_not_the_file_can_seek(tmp_path, subtype):
    audio = probe(write(tmp_path / "a.wav", np.sin(np.arange(200_000) / 9) / 2, 8_000, subtype))
    np.testing.assert_array_equal(audio.read(150_001, 160_000), audio.read(0, 160_000)[150_001:])


@pytest.mark.parametrize("rate", [8_000, 11_025, 44_100, 192_000])
def test_resampling_keeps_timing_and_duration(rate):
    def tone(count, rate):
        return np.sin(2 * np.pi * 440 * np.arange(count) / rate).astype(np.float32)

    output = resample(tone(rate, rate), rate, 16_000)
    assert snr_db(tone(16_000, 16_000)[500:-500], output[500:-500]) > 80
    for count in range(1, 40):
        there = resample(np.ones(count, np.float32), rate, 16_000)
        assert len(there) == np.ceil(count * 16_000 / rate)
        assert len(resample(there, 16_000, rate, count)) == count
