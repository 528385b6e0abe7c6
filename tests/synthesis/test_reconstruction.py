import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import logsumexp, softmax

from dsense.dsp.gmm import Gmm
from dsense.synthesis.reconstruction import Reconstruction, hidden_speech

NATS_PER_DB = np.log(10) / 10


def gmm(components=24, bins=9):
    rng = np.random.default_rng(0)
    shape = (components, bins)
    return Gmm(
        rng.dirichlet(np.ones(components)), rng.normal(-2, 2, shape), rng.uniform(1, 4, shape)
    )


def by_scipy(y, r, speech, estimate):
    """One frame, in double precision."""
    spreads = np.sqrt(speech.variances)
    normal, z = stats.norm(speech.means, spreads), (y - speech.means) / spreads
    density, below, hidden = normal.logpdf(y), normal.logcdf(y), speech.means - y
    if estimate == "unbounded":
        density, below = density + np.log(NATS_PER_DB), 0
    else:
        density, below = (x - logsumexp(x, 0, speech.weights[:, None]) for x in (density, below))
        hidden = hidden + spreads * stats.truncnorm.mean(-np.inf, z)
    if estimate == "magnitude":
        steps = np.linspace(-30, 0, 6_001)[:, None, None]
        heights = np.exp(steps / 2 + normal.logpdf(y + steps) - normal.logcdf(y))
        hidden = integrate.simpson(heights, x=steps.ravel(), axis=0)
    with np.errstate(divide="ignore"):
        bins = np.logaddexp(np.log(r) + density, np.log1p(-r) + below)
    return softmax(np.log(speech.weights) + bins.sum(axis=1)) @ hidden


@pytest.mark.parametrize("estimate", ["magnitude", "log", "unbounded"])
@pytest.mark.parametrize("is_hard", [False, True])
def test_hidden_bins_match_scipy(estimate, is_hard):
    rng, speech = np.random.default_rng(1), gmm()
    observed, reliability = rng.normal(-2, 2.5, (6, 9)), rng.random((6, 9))
    reliability = reliability.round() if is_hard else reliability
    expected = [
        by_scipy(*frame, speech, estimate) for frame in zip(observed, reliability, strict=True)
    ]
    found = hidden_speech(observed, reliability, speech, estimate)
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_the_truncated_mean_holds_far_into_both_tails():
    unit, observed = Gmm(np.ones(1), np.zeros((1, 1)), np.ones((1, 1))), np.c_[[-40, 0, 40.0]]
    found = observed + hidden_speech(observed, np.zeros((3, 1)), unit, "log")
    np.testing.assert_allclose(found.ravel(), [-40.02496885, -0.79788456, 0], atol=5e-4)


@pytest.mark.parametrize("estimate", ["magnitude", "log"])
def test_a_gain_keeps_what_is_reliable_adds_nothing_and_ignores_the_level(estimate):
    rng, speech, synthesis = np.random.default_rng(2), gmm(), Reconstruction(estimate=estimate)
    noisy = (rng.normal(size=(50, 9)) * np.exp(rng.normal(0, 6, (50, 9)))).astype(np.complex64)
    noisy[:5] = 0
    reliability = rng.choice([0, 1e-30, 0.3, 1], noisy.shape).astype(np.float32)
    gain = synthesis.gain(noisy, reliability, speech, 0.1)
    assert (gain[reliability == 1] == 1).all() and (gain > 0).all() and (gain < 1.001).all()
    np.testing.assert_allclose(
        synthesis.gain(noisy / 1024, reliability, speech, 0.1), gain, atol=1e-4
    )
    assert not synthesis.gain(noisy, 0 * reliability, speech, 0.1).any()
