"""Naive Bayes, and a linear SVM on a patch: classifiers that are a weighted sum of features."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat

from dsense.dsp.masks import PowerRatio
from dsense.dsp.stft import Stft
from dsense.stackers.base import Arrays, Spectra
from dsense.stackers.per_frequency import PerFrequency


class _Sum(NamedTuple):
    """(power, column) `weights` of the features in `columns`, and perhaps of their squares."""

    columns: NDArray
    weights: NDArray
    intercept: float


class _WeightedSum(PerFrequency):
    version: ClassVar[int] = 1

    @property
    def _n_powers(self) -> int:
        return 1

    @abstractmethod
    def weigh(self, patches: NDArray, labels: NDArray) -> tuple[NDArray, float]:
        """(power, column) weights and an intercept, whose sum is positive for speech."""

    def learn(self, patches: NDArray, labels: NDArray, columns: NDArray) -> _Sum:
        if labels.all() or not labels.any() or not np.ptp(patches, axis=0).any():
            return _Sum(columns, np.zeros((self._n_powers, len(columns))), labels.mean() - 0.5)
        return _Sum(columns, *self.weigh(patches, labels))

    def combine(self, learned: Sequence[_Sum], n_features: int) -> dict[str, NDArray]:
        # float64, because a Gaussian of almost no variance has huge terms that cancel.
        weights = np.zeros((self._n_powers, len(learned), n_features))
        for bin, each in enumerate(learned):
            weights[:, bin, each.columns], weights[0, bin, -1] = each.weights, each.intercept
        return {"weights": weights}

    def accepts(self, arrays: Arrays, stft: Stft, n_members: int) -> bool:
        n_features = self.count_features(stft, n_members)
        return arrays["weights"].shape == (self._n_powers, len(stft.frequencies_hz), n_features)

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        features = self.frame_features(spectra).astype(np.float64)
        terms = [features**power @ each.T for power, each in enumerate(arrays["weights"], 1)]
        return PowerRatio((np.sum(terms, axis=0) > 0).astype(np.float32))


class PatchSvm(_WeightedSum):
    c: PositiveFloat = 1.0

    def weigh(self, patches: NDArray, labels: NDArray) -> tuple[NDArray, float]:
        from sklearn.svm import LinearSVC  # slow to import

        svm = LinearSVC(C=self.c, dual=False).fit(patches, labels)
        return svm.coef_, svm.intercept_[0]


class NaiveBayes(_WeightedSum):
    """Bernoulli for binary features, and Gaussian for continuous ones."""

    @property
    def _n_powers(self) -> int:
        return 1 if self.features == "binary" else 2

    def weigh(self, patches: NDArray, labels: NDArray) -> tuple[NDArray, float]:
        from sklearn.naive_bayes import BernoulliNB, GaussianNB  # slow to import

        if self.features == "binary":
            model = BernoulliNB().fit(patches, labels)
            terms = [model.feature_log_prob_ - np.log1p(-np.exp(model.feature_log_prob_))]
        else:
            model = GaussianNB().fit(patches.astype(np.float64), labels)
            terms = [model.theta_ / model.var_, -0.5 / model.var_]
        noise, speech = model.predict_joint_log_proba(np.zeros((1, patches.shape[1])))[0]
        return np.diff(terms, axis=1)[:, 0], speech - noise
