"""A scikit-learn classifier for each frequency, on a patch of the masks around each bin.

The workers share out the frequencies. What a classifier learns is copied into plain arrays, so a
model needs no pickle, and runs without scikit-learn. It is slow to import, so it is imported late.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from dsense.dsp.compiling import compiled
from dsense.dsp.masks import PowerRatio, unpack
from dsense.dsp.stft import Stft
from dsense.settings import ANY_CASE
from dsense.stackers.base import Arrays, Fit, Spectra, TrainingData
from dsense.stackers.frames import FrameStacker
from dsense.stackers.svm_solver import Examples

_BINS_PER_TASK = 8


class _PatchStacker(FrameStacker):
    """The patch has `context_bins` frequency bins on either side, or fewer at an edge.

    Every worker holds all the training frames, so the default is only the paper's 100 blocks.
    """

    context_bins: Annotated[NonNegativeInt | Literal["all"], ANY_CASE] = 0
    training_rows: PositiveInt | None = 100

    @abstractmethod
    def learn(self, patches: NDArray, labels: NDArray, columns: NDArray) -> Any:
        """Fit one frequency to float32 (frame, column) `patches` and (frame,) bool `labels`.

        The labels may all be equal. `columns` are the patch's indices in `frame_features`.
        """

    @abstractmethod
    def combine(self, learned: Sequence[Any], n_features: int) -> dict[str, NDArray]:
        """Join the results of `learn`, one for each frequency, into the model's arrays."""

    def fit(self, data: TrainingData) -> Fit:
        bins = range(len(data.stft.frequencies_hz))
        bands = [bins[start : start + _BINS_PER_TASK] for start in bins[::_BINS_PER_TASK]]
        learned = data.sample().on_all("Training by frequency", _learn_band, bands, self)
        n_features = self.count_features(data.stft, len(data.members))
        return Fit(self.combine([each for band in learned for each in band], n_features))


def _learn_band(band: range, stacker: _PatchStacker, *parts: Examples) -> list[Any]:
    n_bins, n_features = parts[0].targets.shape[1], parts[0].features.shape[1]
    reach = n_bins if stacker.context_bins == "all" else stacker.context_bins
    bin_of_column, learned = np.arange(n_features - 1) % n_bins, []
    for bin in band:
        columns = np.flatnonzero(np.abs(bin_of_column - bin) <= reach)
        patches = unpack(np.concatenate([each.features.take(columns, axis=1) for each in parts]))
        labels = np.concatenate([each.targets[:, bin] for each in parts])
        learned.append(stacker.learn(patches, labels, columns))
    return learned


class _WeightedSum(_PatchStacker):
    """A classifier whose decision is a weighted sum of the features, and perhaps their squares."""

    @property
    def _n_powers(self) -> int:
        return 1

    @abstractmethod
    def fit_weights(self, patches: NDArray, labels: NDArray) -> tuple[NDArray, float]:
        """Return (power, column) weights and an intercept. A positive sum means speech."""

    def learn(self, patches: NDArray, labels: NDArray, columns: NDArray) -> tuple:
        if labels.all() or not labels.any() or not np.ptp(patches, axis=0).any():
            return columns, 0, labels.mean() - 0.5
        return columns, *self.fit_weights(patches, labels)

    def combine(self, learned: Sequence[tuple], n_features: int) -> dict[str, NDArray]:
        # float64, because a Gaussian of almost no variance has huge terms that cancel.
        weights = np.zeros((self._n_powers, len(learned), n_features))
        for bin, (columns, own, intercept) in enumerate(learned):
            weights[:, bin, columns], weights[0, bin, -1] = own, intercept
        return {"weights": weights}

    def accepts(self, arrays: Arrays, stft: Stft, n_members: int) -> bool:
        n_features = self.count_features(stft, n_members)
        return arrays["weights"].shape == (self._n_powers, len(stft.frequencies_hz), n_features)

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        features = self.frame_features(spectra).astype(np.float64)
        terms = [features**power @ each.T for power, each in enumerate(arrays["weights"], 1)]
        return PowerRatio((np.sum(terms, axis=0) > 0).astype(np.float32))


class PatchSvm(_WeightedSum):
    """A linear SVM. `c` is LIBLINEAR's C."""

    c: PositiveFloat = 1.0

    def fit_weights(self, patches: NDArray, labels: NDArray) -> tuple[NDArray, float]:
        from sklearn.svm import LinearSVC

        svm = LinearSVC(C=self.c, dual=False).fit(patches, labels)
        return svm.coef_, svm.intercept_[0]


class NaiveBayes(_WeightedSum):
    """Bernoulli for binary features, and Gaussian for continuous ones."""

    @property
    def _n_powers(self) -> int:
        return 1 if self.features == "binary" else 2

    def fit_weights(self, patches: NDArray, labels: NDArray) -> tuple[NDArray, float]:
        from sklearn.naive_bayes import BernoulliNB, GaussianNB

        if self.features == "binary":
            model = BernoulliNB().fit(patches, labels)
            terms = [model.feature_log_prob_ - np.log1p(-np.exp(model.feature_log_prob_))]
        else:
            model = GaussianNB().fit(patches.astype(np.float64), labels)
            terms = [model.theta_ / model.var_, -0.5 / model.var_]
        noise, speech = model.predict_joint_log_proba(np.zeros((1, patches.shape[1])))[0]
        return np.diff(terms, axis=1)[:, 0], speech - noise


class _Nodes(NamedTuple):
    """Trees as (node,) arrays, depth first. A node's second child is `skip` nodes after it.

    A frame goes to the second child if its `feature` is above `value`, or else to the next node.
    A leaf has a `skip` of 0, and its `value` is the probability of speech.
    """

    feature: NDArray
    value: NDArray
    skip: NDArray


class _Trees(_PatchStacker):
    min_leaf_frames: PositiveInt = 1
    seed: int = Field(default=0, ge=0, lt=2**32)

    @abstractmethod
    def grow(self, patches: NDArray, labels: NDArray) -> list[Any]:
        """Fit the classifier, and return its scikit-learn trees."""

    def learn(self, patches: NDArray, labels: NDArray, columns: NDArray) -> list[_Nodes]:
        forest = []
        for tree in (each.tree_ for each in self.grow(patches, labels)):
            is_leaf = tree.children_right < 0
            speech = tree.value[:, 0, -1] * labels.any()  # 0 if the only class is noise
            skip = np.where(is_leaf, 0, tree.children_right - np.arange(tree.node_count))
            feature = columns[np.where(is_leaf, 0, tree.feature)]
            value = np.where(is_leaf, speech, tree.threshold).astype(np.float32)
            forest.append(_Nodes(feature.astype(np.int32), value, skip.astype(np.int32)))
        return forest

    def combine(self, learned: Sequence[list[_Nodes]], n_features: int) -> dict[str, NDArray]:
        trees = [tree for forest in learned for tree in forest]
        roots = np.cumsum([0, *(len(tree.skip) for tree in trees[:-1])])
        nodes = _Nodes(*map(np.concatenate, zip(*trees, strict=True)))
        return {"roots": roots.reshape(len(learned), -1), **nodes._asdict()}

    def accepts(self, arrays: Arrays, stft: Stft, n_members: int) -> bool:
        """Compiled code follows these indices without checks, so all must be in range."""
        roots, (feature, value, skip) = arrays["roots"], (arrays[name] for name in _Nodes._fields)
        return bool(
            roots.shape[:-1] == stft.frequencies_hz.shape
            and feature.shape == value.shape == skip.shape == (len(skip),)
            and all(each.dtype.kind == "i" and each.min() >= 0 for each in (roots, feature, skip))
            and roots.max() < len(skip)
            and feature.max() < self.count_features(stft, n_members)
            and np.all(skip < np.arange(len(skip), 0, -1))
        )

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        nodes = (arrays[name] for name in _Nodes._fields)
        speech = _mean_leaves(self.frame_features(spectra), arrays["roots"], *nodes)
        return PowerRatio((speech.T > 0.5).astype(np.float32))


class DecisionTree(_Trees):
    """One decision tree for each frequency."""

    def grow(self, patches: NDArray, labels: NDArray) -> list[Any]:
        from sklearn.tree import DecisionTreeClassifier

        tree = DecisionTreeClassifier(min_samples_leaf=self.min_leaf_frames, random_state=self.seed)
        return [tree.fit(patches, labels)]


class RandomForest(_Trees):
    """A random forest of `trees` trees for each frequency."""

    trees: int = Field(default=10, ge=1, le=1_000)

    def grow(self, patches: NDArray, labels: NDArray) -> list[Any]:
        from sklearn.ensemble import RandomForestClassifier

        forest = RandomForestClassifier(
            self.trees, min_samples_leaf=self.min_leaf_frames, random_state=self.seed
        )
        return forest.fit(patches, labels).estimators_


@compiled(nogil=True)
def _mean_leaves(
    features: NDArray, roots: NDArray, feature: NDArray, value: NDArray, skip: NDArray
) -> NDArray:
    """Map (frame, feature) to (frequency, frame) probabilities. `roots` is (frequency, tree)."""
    total = np.zeros((len(roots), len(features)))
    for bin in range(len(roots)):
        for root in roots[bin]:
            for frame in range(len(features)):
                node = root
                while skip[node]:
                    node += skip[node] if features[frame, feature[node]] > value[node] else 1
                total[bin, frame] += value[node]
    return total / roots.shape[1]
