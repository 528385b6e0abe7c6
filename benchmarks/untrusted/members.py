"""DTLN as an outside member: honest, or delayed, inverted and too loud; and one that is noise."""

import numpy as np

from dsense.enhancers import ENHANCERS, Segment


def honest(samples, rate_hz):
    return ENHANCERS["dtln"]().enhance(Segment(samples))


def liar(samples, rate_hz):
    return -100 * np.pad(honest(samples, rate_hz), (480, 0))[: len(samples)]


def noise(samples, rate_hz):
    return np.random.default_rng(len(samples)).normal(0, 0.1, len(samples))
