"""Each metric against its makers' program or its formula."""

import numpy as np
import pytest
import soxr
from helpers import RATE, sentence, with_noise
from pyloudnorm import Meter
from pystoi import stoi

from dsense.metrics.base import MetricInput, UndefinedError
from dsense.metrics.dnsmos import Dnsmos
from dsense.metrics.pesq import Pesq
from dsense.metrics.ratios import Ratios
from dsense.metrics.stoi import Stoi


def measured(metric, *signals, rate=RATE, cuts=()):
    metric.check()
    return metric.measure(MetricInput(np.split(np.array([signals]), cuts, axis=2), rate))


@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100])
def test_stoi_and_estoi_are_pystois(rate):
    clean = np.pad(soxr.resample(sentence(1), RATE, rate), (0, rate // 2))
    outputs = [with_noise(clean, snr) for snr in (-5, 5, 20)]
    for ours, output in zip(measured(Stoi(), clean, *outputs, rate=rate), outputs, strict=True):
        theirs = [stoi(clean, output, rate, extended) for extended in (False, True)]
        assert [ours["stoi"], ours["estoi"]] == pytest.approx(theirs, abs=1e-6)


def test_segmental_snr_is_the_mean_of_bounded_frames_however_it_is_cut():
    clean = np.pad(sentence(0), (RATE, 0))
    noisy, taper, snrs = with_noise(clean, 10), np.hanning(482)[1:-1], []
    noise = noisy - clean
    noise -= clean * (noise @ clean) / (clean @ clean)  # so the speech has the reference's level
    for start in range(0, len(clean) - 479, 120):
        speech, error = (np.sum((x[start : start + 480] * taper) ** 2) for x in (clean, noise))
        snrs.append(np.clip(10 * np.log10(speech / error + 1e-30), -10, 35))
    for ours in measured(Ratios(), clean, clean + noise, (clean + noise) / 9, cuts=[100, 20_001]):
        assert ours["seg_snr"] == pytest.approx(np.mean(snrs), abs=1e-3)


@pytest.mark.parametrize("seconds", [2.6, 11.5, 18.5])
@pytest.mark.slow
def test_dnsmos_is_its_makers_at_minus_30_lufs_with_no_window_skipped(seconds):
    pytest.importorskip("librosa", reason="the makers' own wrapper needs it")
    from speechmos import dnsmos

    samples = with_noise(np.concatenate([sentence(n) for n in range(8)]), 15)
    samples = samples[: round(seconds * RATE)]
    [ours] = measured(Dnsmos(), samples)
    samples -= samples.mean()
    samples *= 10 ** ((-30 - Meter(RATE).integrated_loudness(samples)) / 20)
    # Their script skips the windows that start at 7 s and later, so each is given by itself.
    windows = [samples[at * RATE :][:144_160] for at in range(9)] if seconds > 17 else [samples]
    theirs = [dnsmos.run(each, RATE) for each in windows]
    expected = [np.mean([x[f"{name}_mos"] for x in theirs]) for name in ("ovrl", "sig", "bak")]
    assert list(ours.values()) == pytest.approx(expected, abs=1e-4)


def scores_of(kind, clean, outputs):
    if kind is Pesq:
        pytest.importorskip("pesq", reason="needs the pesq extra")
    return [measured(kind(), *[clean] * kind.needs_clean, each)[0] for each in outputs]


EVERY_KIND = [Ratios, Stoi, Pesq, pytest.param(Dnsmos, marks=pytest.mark.slow)]


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_level_alone_changes_no_score(kind):
    noisy = with_noise(clean := sentence(0), 0)
    plain, *scaled = scores_of(kind, clean, [noisy, noisy / 100, noisy * 3])
    assert scaled == [pytest.approx(plain, abs=1e-3)] * 2


@pytest.mark.parametrize("kind", EVERY_KIND)
@pytest.mark.parametrize("snr_db", [-5, 5])
def test_muting_part_of_a_file_gains_nothing(kind, snr_db):
    noisy = with_noise(clean := np.concatenate([sentence(0), sentence(1)]), snr_db)
    halved = noisy * np.where(np.arange(len(clean)) < len(sentence(0)), 1, np.float32(1e-4))
    whole, muted = scores_of(kind, clean, [noisy, halved])
    if kind is Dnsmos:  # it has no reference, so the best it can do is to score what is left
        [whole] = scores_of(kind, clean, [noisy[: len(sentence(0))]])
    assert all(muted[name] <= whole[name] + 0.05 * (kind is Dnsmos) for name in whole)


@pytest.mark.parametrize("kind", [Ratios, Stoi, Pesq, Dnsmos])
def test_a_few_samples_get_no_score(kind):
    with pytest.raises(UndefinedError, match=r"too short|less than"):
        scores_of(kind, sentence(0)[8_000:8_100], [with_noise(sentence(1))[:100]])


@pytest.mark.parametrize("kind", [Ratios, Stoi])
def test_a_channel_that_holds_only_dither_in_the_reference_is_left_out(kind):
    used = np.array([sentence(0), with_noise(sentence(0))])
    unused = np.random.default_rng(0).integers(-1, 2, used.shape).astype(np.float32) / 2**16
    both = kind().measure(MetricInput([np.array([unused, used])], RATE))
    assert both == [pytest.approx(*measured(kind(), *used))]


@pytest.mark.parametrize("kind", [Ratios, Stoi, Pesq, Dnsmos])
def test_muting_never_beats_even_an_awful_output(kind):
    clean = sentence(2) / 4
    awful, dither = with_noise(clean, -25) / 8, np.random.default_rng(1).integers(-1, 2, len(clean))
    outputs = [awful, 0 * clean, 0 * clean + 0.25, (dither / 2**16).astype(np.float32)]
    worst, *muted = scores_of(kind, clean, outputs)
    for name in worst.keys() - {"sdr", "si_sdr"}:
        assert max(each[name] for each in muted) <= worst[name], name
    assert all(kind.columns[name].sign * (muted[0][name] - worst[name]) <= 0 for name in worst)


def test_a_reference_too_short_to_score_says_so_even_beside_a_muted_output():
    clean = sentence(0)[8_000:11_200]
    with pytest.raises(UndefinedError, match=r"0\.4 s of speech"):
        measured(Stoi(), clean, 0 * clean)
