"""Each metric against its makers' program or its formula."""

import numpy as np
import pytest
import soxr
from helpers import RATE, sentence, with_noise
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
    for start in range(0, len(clean) - 479, 120):
        speech, error = (
            np.sum((x[start : start + 480] * taper) ** 2) for x in (clean, noisy - clean)
        )
        snrs.append(np.clip(10 * np.log10(speech / error + 1e-30), -10, 35))
    [ours] = measured(Ratios(), clean, noisy, cuts=[100, 300, 20_001])
    assert ours["seg_snr"] == pytest.approx(np.mean(snrs), abs=1e-4)
    for length in (100, len(noisy)):
        [ours] = measured(Ratios(), noisy[:length], 0.9 * noisy[:length])
        assert ours["seg_snr"] == pytest.approx(20, abs=1e-4)


@pytest.mark.parametrize("seconds", [2.6, 11.5])
@pytest.mark.slow
def test_dnsmos_is_its_makers(seconds):
    pytest.importorskip("librosa", reason="the makers' own wrapper needs it")
    from speechmos import dnsmos

    samples = with_noise(np.concatenate([sentence(n) for n in range(4)]), 15) / 2
    samples = samples[: round(seconds * RATE)]
    [ours], theirs = measured(Dnsmos(), samples), dnsmos.run(samples, RATE)
    expected = [theirs[f"{name}_mos"] for name in ("ovrl", "sig", "bak")]
    assert list(ours.values()) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", [Ratios, Stoi, Pesq, Dnsmos])
def test_muting_never_beats_even_an_awful_output(kind):
    if kind is Pesq:
        pytest.importorskip("pesq", reason="needs the pesq extra")
    clean = sentence(2) / 4
    awful, dither = with_noise(clean, -25) / 8, np.random.default_rng(1).integers(-1, 2, len(clean))
    outputs = [awful, 0 * clean, 0 * clean + 0.25, (dither / 2**16).astype(np.float32)]
    worst, *muted = (measured(kind(), *[clean] * kind.needs_clean, x)[0] for x in outputs)
    for name in kind.columns.keys() - {"sdr", "si_sdr"}:
        assert max(each[name] for each in muted) <= worst[name], name
    assert all(kind.columns[name].sign * (muted[0][name] - worst[name]) <= 0 for name in worst)


def test_a_reference_too_short_to_score_says_so_even_beside_a_muted_output():
    clean = sentence(0)[8_000:11_200]
    with pytest.raises(UndefinedError, match=r"0\.4 s of speech"):
        measured(Stoi(), clean, 0 * clean)
