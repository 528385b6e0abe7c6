"""Splitting noisy audio into speech and noise to mix anew."""

import numpy as np
import soxr
from helpers import RATE, sentence, with_noise
from scipy import signal

from dsense.training.adaptation.remixing import Remixer
from dsense.training.adaptation.separation import separate


def share_of(part, whole):
    """Of the power of `whole`, how much `part` explains."""
    return np.corrcoef(part, whole)[0, 1] ** 2


def test_speech_that_the_teacher_missed_is_taken_out_of_the_noise():
    noisy = with_noise(speech := sentence(3), 5)
    parts = separate("a", noisy, 0.8 * speech[None], np.ones(1), RATE)
    assert share_of(speech, parts.noise) < share_of(speech, noisy - 0.8 * speech) / 5
    assert share_of(speech, parts.speech) > 0.999


def test_the_speech_is_cleaner_than_the_average_and_no_estimate_can_silence_it():
    noisy = with_noise(speech := sentence(3), 5)
    estimates = np.array([speech, speech + 0.3 * (noisy - speech), 0 * speech])
    weights = np.array([0.6, 0.3, 0.1])
    parts = separate("a", noisy, estimates, weights, RATE)
    assert (
        share_of(noisy - speech, parts.speech) < share_of(noisy - speech, weights @ estimates) / 2
    )
    assert share_of(speech, parts.speech) > 0.99


def test_mixtures_for_calls_have_the_corpus_s_band_and_snr():
    def call(samples):
        return soxr.resample(soxr.resample(samples, RATE, 8_000), 8_000, RATE)

    pairs = [(call(with_noise(sentence(x), 0, x)), call(sentence(x))) for x in range(3)]
    parts = [separate("", noisy, clean[None], np.ones(1), RATE) for noisy, clean in pairs]
    remixer = Remixer.of(parts, [sentence(9)], 1, RATE)
    noisy, clean = remixer.for_checking(remixer.known, parts[0].noise, np.random.default_rng(0))
    hz, powers = signal.welch(clean, RATE)
    assert powers[hz > 4_500].sum() < 1e-6 * powers.sum()
    assert 2.5 < 20 * np.log10(clean.std() / (noisy - clean).std()) < 4  # half the hiss was cut
