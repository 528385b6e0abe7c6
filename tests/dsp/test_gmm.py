import itertools
import shutil

import numpy as np
import pytest
from helpers import DEMO_SPEECH, causes, read
from sklearn.mixture import GaussianMixture

import dsense
from dsense.dsp.gmm import SpeechPrior, expectation, log_spectra, refine

SPEECH = DEMO_SPEECH / "john"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_em_over_partitions_matches_scikit_learn():
    rng = np.random.default_rng(0)
    frames = rng.normal(0, 8, (5, 6))[rng.integers(5, size=900)] + rng.normal(size=(900, 6))

    def statistics_of(mixture):
        parts = [expectation(part, mixture) for part in np.array_split(frames, 3)]
        return tuple(map(sum, zip(*parts, strict=True)))

    *_, (ours, likelihood) = itertools.islice(refine(frames[:5], statistics_of), 8)
    peer = GaussianMixture(
        5,
        covariance_type="diag",
        reg_covar=0,
        tol=0,
        max_iter=8,
        weights_init=np.full(5, 0.2),
        means_init=frames[:5],
        precisions_init=np.full((5, 6), 0.01),
    ).fit(frames)
    np.testing.assert_allclose(ours.means, peer.means_, atol=1e-7)
    np.testing.assert_allclose(ours.variances, peer.covariances_, atol=1e-7)
    np.testing.assert_allclose(ours.weights, peer.weights_, atol=1e-9)
    assert likelihood == pytest.approx(peer.lower_bound_)


def test_the_cluster_fits_what_one_process_would(tmp_path, on):
    outcome = dsense.prior(SPEECH, tmp_path / "prior.npz", components=1, passes=2, **on)
    prior = SpeechPrior.load(outcome.output)
    frames = np.concatenate([log_spectra(read(path), prior.stft) for path in SPEECH.iterdir()])
    np.testing.assert_allclose(prior.mixture.means[0], frames.mean(axis=0, dtype=float), atol=1e-4)
    np.testing.assert_allclose(prior.mixture.variances[0], frames.var(0, float), rtol=1e-4)


@pytest.mark.slow
def test_a_model_carries_its_own_prior(tmp_path, pairs, on):
    work = tmp_path / "work"
    fitted = dsense.prior(SPEECH, work / "john.npz", components=8, passes=5, **on)
    likelihoods = fitted.facts["log_likelihood_per_frame"]
    assert likelihoods == sorted(set(likelihoods))
    (work / "own.toml").write_text(
        "[stft]\nframe_samples = 128\nhop_samples = 64\n[enhancers.vts]\nprior = 'john.npz'\n"
        "[stacker]\nc = 0.001\n"
    )
    dsense.extract(pairs, work / "store", pipeline=work / "own.toml", **on)
    dsense.train(work / "store", tmp_path / "model", **on)
    shutil.rmtree(work)
    outcome = dsense.enhance(pairs, tmp_path / "out", model=tmp_path / "model", **on)
    assert (outcome.done, causes(outcome)) == (20, {})


def test_too_little_speech_and_another_file_in_the_way_are_refused(tmp_path, on):
    with pytest.raises(dsense.DsenseError, match="too few for 256 components"):
        dsense.prior(next(SPEECH.iterdir()), tmp_path / "prior.npz", **on)
    (tmp_path / "notes.npz").write_text("mine")
    with pytest.raises(dsense.DsenseError, match="did not write this file"):
        dsense.prior(SPEECH, tmp_path / "notes.npz", **on)
