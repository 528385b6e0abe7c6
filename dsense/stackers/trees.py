"""A decision tree or a random forest for each frequency."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from dsense.dsp.compiling import compiled
from dsense.dsp.masks import PowerRatio
from dsense.dsp.stft import Stft
from dsense.stackers.base import Arrays, Spectra
from dsense.stackers.per_frequency import PerFrequency


class _Nodes(NamedTuple):
    """Each is (node,), depth first, so a node's first child comes next and its second `skip` on.

    A node goes to its second child if its `feature` is above its `value`. A leaf has a `skip` of 0,
    and its `value` is the probability of speech.
    """

    feature: NDArray
    value: NDArray
    skip: NDArray


class _Trees(PerFrequency):
    version: ClassVar[int] = 1

    min_leaf_frames: PositiveInt = 1
    seed: int = Field(default=0, ge=0, lt=2**32)

    @abstractmethod
    def grow(self, patches: NDArray, labels: NDArray) -> list[Any]:
        """scikit-learn's fitted trees."""

    def learn(self, patches: NDArray, labels: NDArray, columns: NDArray) -> list[_Nodes]:
        forest = []
        for tree in (each.tree_ for each in self.grow(patches, labels)):
            is_leaf = tree.children_right < 0
            speech = tree.value[:, 0, -1] * labels.any()  # with one class, that is the last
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
        """Compiled code follows these indices unchecked, so every one must lead somewhere."""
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
    def grow(self, patches: NDArray, labels: NDArray) -> list[Any]:
        from sklearn.tree import DecisionTreeClassifier  # slow to import

        tree = DecisionTreeClassifier(min_samples_leaf=self.min_leaf_frames, random_state=self.seed)
        return [tree.fit(patches, labels)]


class RandomForest(_Trees):
    trees: int = Field(default=10, ge=1, le=1_000)

    def grow(self, patches: NDArray, labels: NDArray) -> list[Any]:
        from sklearn.ensemble import RandomForestClassifier  # slow to import

        forest = RandomForestClassifier(
            self.trees, min_samples_leaf=self.min_leaf_frames, random_state=self.seed
        )
        return forest.fit(patches, labels).estimators_


@compiled(nogil=True)
def _mean_leaves(
    features: NDArray, roots: NDArray, feature: NDArray, value: NDArray, skip: NDArray
) -> NDArray:
    """Map (frame, feature) to (frequency, frame), for (frequency, tree) `roots`."""
    total = np.zeros((len(roots), len(features)))
    for bin in range(len(roots)):
        for root in roots[bin]:
            for frame in range(len(features)):
                node = root
                while skip[node]:
                    node += skip[node] if features[frame, feature[node]] > value[node] else 1
                total[bin, frame] += value[node]
    return total / roots.shape[1]
