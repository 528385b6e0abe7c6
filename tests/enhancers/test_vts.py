import numpy as np
import pytest
from scipy import special, stats

from dsense.dsp.gmm import Gmm
from dsense.enhancers.vts import log_power_ratios

NOISE_VARIANCE = np.pi**2 / 6


def test_estimates_are_the_equations_in_double_precision():
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.ones(19))
    means, variances = rng.normal(0, 2, (19, 29)), rng.uniform(0.5, 4, (19, 29))
    y, noise = rng.normal(1, 2, (30, 1, 29)), rng.normal(-1, 1, (30, 1, 29))
    slope = special.expit(means - noise)
    centre = np.logaddexp(means, noise)
    spread = slope**2 * variances + (1 - slope) ** 2 * NOISE_VARIANCE + 0.01
    joint = np.log(weights) + stats.norm.logpdf(y, centre, np.sqrt(spread)).sum(axis=2)
    posterior, pull = special.softmax(joint, axis=1)[..., None], (y - centre) / spread
    expected = [
        np.sum(posterior * (means + slope * variances * pull) - posterior * y, axis=1),
        np.sum(posterior * (noise + (1 - slope) * NOISE_VARIANCE * pull) - posterior * y, axis=1),
    ]
    noise_power = np.exp(noise[:, 0] + np.euler_gamma)
    ours = log_power_ratios(np.exp(y[:, 0]), noise_power, Gmm(weights, means, variances), 0.01)
    np.testing.assert_allclose(ours, expected, atol=1e-3)


@pytest.mark.parametrize(("speech_mean", "y"), [(6.0, 6.3), (-7.0, 0.5)])
def test_one_bin_matches_quadrature_where_the_model_is_nearly_linear(speech_mean, y):
    x, n = np.meshgrid(np.linspace(-2, 2, 801) + speech_mean, np.linspace(-7, 7, 1_401))
    density = (
        stats.norm.pdf(x, speech_mean, 0.3)
        * stats.norm.pdf(n, 0, np.sqrt(NOISE_VARIANCE))
        * stats.norm.pdf(y, np.logaddexp(x, n), 0.1)
    )
    expected = [np.sum(density * hidden) / density.sum() - y for hidden in (x, n)]
    mixture = Gmm(np.ones(1), np.array([[speech_mean]]), np.array([[0.09]]))
    ours = log_power_ratios(np.exp([[y]]), np.exp([[np.euler_gamma]]), mixture, 0.01)
    np.testing.assert_allclose(np.ravel(ours), expected, atol=0.03)


def test_without_noise_the_speech_is_the_observation():
    rng = np.random.default_rng(1)
    mixture = Gmm(np.full(4, 0.25), rng.normal(size=(4, 9)), np.ones((4, 9)))
    speech, _ = log_power_ratios(
        rng.exponential(size=(5, 9)), np.full((5, 9), 1e-12), mixture, 1e-8
    )
    np.testing.assert_allclose(speech, 0, atol=1e-4)
