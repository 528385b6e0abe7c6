"""The paper's other stackers, against scikit-learn and NumPy on the masks that xarray shows."""

import csv
import json
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import held_out, load, write_pairs
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.svm import LinearSVC, LinearSVR
from sklearn.tree import DecisionTreeClassifier

import dsense
from dsense.fs.content import digest
from dsense.inference.signals import Signals
from dsense.model import Model
from dsense.pipeline import Pipeline
from dsense.stackers import STACKERS
from dsense.store.catalogue import Store

N_BINS = 17
MEMBERS = """
[stft]
frame_samples = 32
hop_samples = 16

[enhancers.logmmse]
[enhancers.omlsa]
[enhancers.mmse]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, on):
    root = tmp_path_factory.mktemp("classifiers")
    (root / "members.toml").write_text(MEMBERS)
    pairs = write_pairs(root / "pairs", 4)
    dsense.extract(pairs, root / "store", pipeline=root / "members.toml", **on)
    return root


@pytest.fixture(scope="module")
def blocks(folder):
    """(masks, oracle) of the blocks to fit to, in training's order, then of the one held out."""
    data, stored = (
        load(folder / "store"),
        Store(folder / "store").blocks,
    )
    is_held = held_out(folder / "store")
    order = sorted(range(4), key=lambda n: (is_held[n], digest(stored[n].label)))
    trimmed = [data.isel(utterance=n).dropna("frame", subset=["oracle"]) for n in order]
    return [(each.mask.values, each.oracle.values) for each in trimmed], order[-1]


@pytest.fixture
def predicted(tmp_path, folder, blocks, on):
    def train_and_predict(settings):
        (tmp_path / "mine.toml").write_text(f"{MEMBERS}[stacker]\n{settings}")
        dsense.train(folder / "store", tmp_path / "model", pipeline=tmp_path / "mine.toml", **on)
        model, store = Model.load(tmp_path / "model"), Store(folder / "store")
        signals = Signals(model, stored=store.stored_blocks()[blocks[1]])
        return model.pipeline.stacker.predict(model.arrays, signals)

    return train_and_predict


def random_masks(present=(True, True, True)):
    """As much of `Spectra` as a stacker of masks needs."""
    masks = np.random.default_rng(1).random((3, 40, N_BINS), np.float32)
    masks[~np.array(present)] = np.nan
    return SimpleNamespace(masks=masks, present=np.array(present))


def patches(masks, bin, frames, bins):
    """Frame by frame, with the nearest frame past an end and nothing past an edge."""
    last = masks.shape[1] - 1
    near = [each for each in range(N_BINS) if abs(each - bin) <= bins]
    return np.array(
        [
            masks[:, np.clip(np.arange(t - frames, t + frames + 1), 0, last)][..., near]
            .swapaxes(0, 1)
            .ravel()
            for t in range(last + 1)
        ]
    )


@pytest.mark.parametrize(
    ("method", "peer", "features", "frames", "bins"),
    [
        ("patch-svm", LinearSVC(dual=False), "binary", 1, 1),
        ("naive-bayes", BernoulliNB(), "binary", 0, 2),
        ("naive-bayes", GaussianNB(), "continuous", 2, 0),
        ("decision-tree", DecisionTreeClassifier(random_state=0), "continuous", 0, "all"),
        ("random-forest", RandomForestClassifier(10, random_state=0), "binary", 1, 1),
    ],
)
@pytest.mark.slow
def test_a_saved_classifier_decides_as_scikit_learns(
    predicted, blocks, method, peer, features, frames, bins
):
    settings = {"method": method, "features": features, "context_frames": frames}
    settings |= {"context_bins": bins, "training_rows": 2}
    mask = predicted("\n".join(f"{key} = {json.dumps(value)}" for key, value in settings.items()))
    *fitted, _, (held, _) = blocks[0]
    for bin in (0, 3, N_BINS - 1):

        def inputs(masks, bin=bin):
            values = masks > 0.5 if features == "binary" else masks
            return patches(values, bin, frames, N_BINS if bins == "all" else bins).astype(float)

        labels = np.concatenate([oracle[:, bin] > 0.5 for _, oracle in fitted])
        peer.fit(np.vstack([inputs(masks) for masks, _ in fitted]), labels)
        np.testing.assert_array_equal(mask[:, bin], peer.predict(inputs(held)))
    assert 0 < mask.mean() < 1


@pytest.mark.parametrize("method", ["patch-svm", "naive-bayes", "decision-tree", "random-forest"])
@pytest.mark.parametrize("label", [False, True])
def test_a_frequency_with_one_class_always_gets_it(method, label):
    stacker = STACKERS[method]()
    values = np.random.default_rng(0).random((30, 3), np.float32)
    learned = stacker.learn(values, np.full(30, label), np.arange(3))
    arrays = stacker.combine([learned] * N_BINS, 3 * N_BINS + 1)
    assert (stacker.predict(arrays, random_masks()) == label).all()


def test_regression_reaches_liblinears_optimum(tmp_path, predicted, blocks):
    mask = predicted("method = 'linear-svr'\nc = 0.01\ntraining_rows = 3")
    assert mask.min() >= 0 and mask.max() <= 1 and len(np.unique(mask)) > 100
    weights, fitted = Model.load(tmp_path / "model").arrays["weights"], blocks[0][:3]
    features = np.vstack([np.hstack(masks) for masks, _ in fitted]).astype(float)
    for bin in (1, 9):
        targets = np.concatenate([oracle[:, bin] for _, oracle in fitted])
        peer = LinearSVR(C=0.01, epsilon=0.1, loss="squared_epsilon_insensitive", tol=1e-8)
        peer.fit(features, targets)
        ours, best = (
            w @ w / 2
            + 0.01 * np.sum(np.maximum(np.abs(features @ w[:-1] + w[-1] - targets) - 0.1, 0) ** 2)
            for w in (weights[bin], np.r_[peer.coef_, peer.intercept_])
        )
        assert ours == pytest.approx(best, rel=1e-3)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("mean", lambda masks: masks.sum(axis=0) / 3),
        ("median", lambda masks: np.sort(masks, axis=0)[1]),
        ("vote", lambda masks: (masks > 0.5).sum(axis=0) >= 2),
    ],
)
def test_averages_and_votes(method, expected):
    spectra = random_masks()
    found = STACKERS[method]().predict({}, spectra)
    np.testing.assert_allclose(found, expected(spectra.masks), 0.004)


@pytest.mark.parametrize("method", ["mean", "median", "vote"])
def test_averages_and_votes_ignore_members_that_failed(method):
    spectra = random_masks(present=(False, True, False))
    expected = spectra.masks[1] > 0.5 if method == "vote" else spectra.masks[1]
    np.testing.assert_allclose(STACKERS[method]().predict({}, spectra), expected, 0.004)


@pytest.mark.parametrize("name", ["skip", "feature", "roots"])
def test_a_tree_that_leads_nowhere_is_refused(tmp_path, predicted, name):
    predicted("method = 'decision-tree'\ntraining_rows = 1")
    model = Model.load(tmp_path / "model")
    model.arrays[name].flat[-1] = 10**7
    for file, content in model.files().items():
        (tmp_path / "model" / file).write_bytes(content)
    with pytest.raises(dsense.DsenseError, match="damaged"):
        Model.load(tmp_path / "model")


@pytest.mark.slow
def test_a_run_scores_each_variant_from_one_extraction(tmp_path, folder, on):
    variants = """
    [stacker]
    method = "median"
    [variants]
    Same = { method = "median" }
    own-mask = { method = "mean", members = ["OMLSA"] }
    bayes = { method = "naive-bayes", features = "binary" }
    """
    (tmp_path / "study.toml").write_text(MEMBERS + variants)
    pairs, out = folder / "pairs/pairs.csv", tmp_path / "out"
    outcome = dsense.run(tmp_path / "study.toml", out, train=pairs, test=pairs, **on)
    sdr = {name: line["sdr"] for name, line in outcome.systems.items()}
    assert list(sdr)[-4:] == ["ratio-oracle", "same", "own-mask", "bayes"]
    assert sdr["same"] == pytest.approx(sdr["stacker"], abs=0.01)
    assert sdr["ratio-oracle"] > sdr["own-mask"] > sdr["noisy"] + 3
    with (out / "scores.csv").open(encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == 4 * len(sdr)
    assert dsense.enhance(pairs, tmp_path / "again", model=out / "variants/bayes", **on).done == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a = { members = ['omsla'] }", "Did you mean 'omlsa'"),
        ("a = { members = 'omlsa' }", "must be a list"),
        ("a = { method = 'random-forrest' }", "Did you mean 'random-forest'"),
        ("omlsa = { method = 'mean' }", "another name"),
        ("'../a' = { method = 'mean' }", "another name"),
    ],
)
def test_a_wrong_variant_is_refused_by_name(tmp_path, line, message):
    (tmp_path / "study.toml").write_text(f"{MEMBERS}[variants]\n{line}")
    with pytest.raises(dsense.DsenseError, match=rf"\[variants\..*{message}"):
        Pipeline.load(tmp_path / "study.toml")
