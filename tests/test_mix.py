import numpy as np
import pytest
from helpers import RATE, causes, read, sentence, snr_db, write

import dsense
from dsense.audio.corpus import read_corpus


@pytest.fixture
def sources(tmp_path):
    for number in range(3):
        write(tmp_path / f"speech/{number}.wav", 1.9 * sentence(number))
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, (44_100, 2))
    write(tmp_path / "noise/hiss/short.wav", noise, 44_100)
    write(tmp_path / "noise/knock/sparse.wav", np.pad(noise[:500, 0], (30 * RATE, 0)))
    return tmp_path / "speech", tmp_path / "noise"


def test_pairs_have_the_snr_that_their_manifest_states(tmp_path, sources, on):
    dsense.mix(*sources, tmp_path / "out", count=12, snrs_db=[-6, 2.5, 20], **on)
    recordings = read_corpus(tmp_path / "out").recordings
    assert [each.columns["snr_db"] for each in recordings] == ["-6", "2.5", "20"] * 4
    assert sorted(each.columns["speech"] for each in recordings) == sorted("012" * 4)
    assert {each.columns["noise_type"] for each in recordings} == {"hiss", "knock"}
    for each in recordings:
        noisy, clean = read(each.noisy), read(each.clean)
        assert snr_db(clean, noisy) == pytest.approx(float(each.columns["snr_db"]), abs=0.01)
        assert np.corrcoef(clean, sentence(int(each.columns["speech"])))[0, 1] > 0.9999
        assert np.abs(noisy).max() < 0.951


def test_a_smaller_count_is_a_prefix_and_another_seed_is_not(tmp_path, sources, on):
    out = tmp_path / "out"
    dsense.mix(*sources, out, count=7, **on)
    assert dsense.mix(*sources, out, count=4, **on).reused == 4
    assert len(read_corpus(out).recordings) == 4
    assert dsense.mix(*sources, out, count=4, seed=1, **on).done == 4


def test_silent_noise_is_named(tmp_path, sources, on):
    silent = write(sources[1] / "silent.wav", np.zeros(RATE))
    outcome = dsense.mix(*sources, tmp_path / "out", **on)
    assert outcome.done == 3 and "silent.wav: silent" in causes(outcome)["silent"]
    with pytest.raises(dsense.DsenseError, match=r"silent\.wav: silent"):
        dsense.mix(sources[0], silent, tmp_path / "none", **on)
