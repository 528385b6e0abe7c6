import itertools

import numpy as np
import pytest
from helpers import RATE, causes, hold_out_by, read, sentence, snr_db, write
from scipy import signal

import dsense
from dsense.corpus.inputs import read_corpus
from dsense.simulate.noise import FAMILIES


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
        noisy, clean = read(each.noisy.path), read(each.clean.path)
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


def test_augmented_pairs_vary_and_keep_their_stated_snr(tmp_path, sources, on):
    assert not dsense.mix(*sources, tmp_path / "out", count=60, augment=True, **on).failures
    recordings = read_corpus(tmp_path / "out").recordings
    snrs, levels, lengths, top_shares = [], [], set(), []
    for each in recordings:
        noisy, clean = read(each.noisy.path), read(each.clean.path)
        stated = float(each.columns["snr_db"])
        if stated == np.inf:
            np.testing.assert_array_equal(noisy, clean)
        else:
            assert snr_db(clean, noisy) == pytest.approx(stated, abs=0.05)
        hz, power = signal.welch(noisy, RATE)
        top_shares.append(power[hz > 4_200].sum() / power.sum())
        snrs.append(stated)
        levels.append(20 * np.log10(clean.std()))
        lengths.add(len(clean))
    assert (min(snrs), max(snrs)) == (-6, np.inf)
    assert np.ptp(levels) > 20 and len(lengths) > 30
    assert min(top_shares) < 1e-6 < np.median(top_shares)  # some came down a telephone line
    assert len({each.columns["noise_type"] for each in recordings}) > 6


@pytest.mark.parametrize("rate", [8_000, 48_000])
@pytest.mark.parametrize("length", [50, 9_000])
def test_every_family_of_noise_sounds_at_any_rate_and_length(rate, length):
    for seed, family in itertools.product(range(3), FAMILIES.values()):
        noise = family(np.random.default_rng(seed), length, rate)
        assert noise.shape == (length,) and np.isfinite(noise).all()
        assert noise.any()


def test_only_a_set_to_train_on_keeps_some_voices_and_noises_apart(tmp_path, on):
    for number in range(10):
        write(tmp_path / f"speech/{number}.wav", sentence(number)[:4_000])
        write(tmp_path / f"noise/{number}.wav", np.random.default_rng(number).normal(0, 0.1, 999))

    def mixed(**options):
        dsense.mix(tmp_path / "speech", tmp_path / "noise", tmp_path / "out", **options, **on)
        return [each.columns for each in read_corpus(tmp_path / "out").recordings]

    columns = mixed(count=50, augment=True)
    held = hold_out_by(columns)
    assert held.counts == {"clean recordings": 1, "noise recordings": 1}
    assert held.is_held == [each["held_out"] == "yes" for each in columns]
    voice = columns[held.is_held.index(True)]["speech"]
    assert len({each["noise"] for each in mixed(count=50) if each["speech"] == voice}) > 1


def test_a_crossed_set_has_every_pairing_and_synthetic_noise_its_colour(tmp_path, sources, on):
    kinds = ["white", "Pink", "speech-shaped"]
    options = {"snrs_db": [0, 5], "synthetic": kinds, "rate_hz": 8_000, "crossed": True, **on}
    assert dsense.mix(*sources, tmp_path / "out", **options).done == 3 * 5 * 2
    recordings = read_corpus(tmp_path / "out").recordings
    by = {
        tuple(x.columns[name] for name in ("speech", "noise_type", "snr_db")): x for x in recordings
    }
    assert len(by) == 30

    def octaves_db(samples):
        hz, power = signal.periodogram(samples, 8_000)
        return 10 * np.log10(np.histogram(hz, [400, 800, 1_600, 3_200], weights=power)[0])

    for kind in map(str.lower, kinds):
        noisy, clean = read(by["0", kind, "5"].noisy.path), read(by["0", kind, "5"].clean.path)
        assert len(clean) == -(-len(sentence(0)) // 2)
        assert snr_db(clean, noisy) == pytest.approx(5, abs=0.01)
        steps = {"white": 3, "pink": 0}.get(kind, np.diff(octaves_db(clean)))
        np.testing.assert_allclose(np.diff(octaves_db(noisy - clean)), steps, atol=1.5)
    with pytest.raises(dsense.DsenseError, match="Did you mean 'white'"):
        dsense.mix(*sources, tmp_path / "out", synthetic=["wite"], **on)


def test_a_room_stays_in_the_clean_side_without_delay(tmp_path, sources, on):
    response = np.zeros(2_000)
    response[[100, 900]] = 0.8, 0.4
    write(tmp_path / "rooms/hall.wav", response)
    dsense.mix(*sources, tmp_path / "out", count=1, rooms=tmp_path / "rooms", **on)
    [pair] = read_corpus(tmp_path / "out").recordings
    dry = sentence(int(pair.columns["speech"]))
    echoed = dry + 0.5 * np.pad(dry, (800, 0))[:-800]
    assert np.corrcoef(read(pair.clean.path), echoed)[0, 1] > 0.9999
    assert pair.columns["room"] == "hall"
