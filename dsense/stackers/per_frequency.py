"""One scikit-learn classifier for each frequency, on a patch of the masks around each cell.

The frequencies are shared among the workers. What is learned is copied into plain arrays, so a
model needs no pickle, and applying it no scikit-learn.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt, PositiveInt

from dsense.dsp.masks import pack, speech_dominates, unpack
from dsense.settings import ANY_CASE
from dsense.stackers.base import Fit, Spectra, TrainingData
from dsense.stackers.frames import FrameStacker
from dsense.stackers.svm_solver import Examples

_BINS_PER_TASK = 8


class PerFrequency(FrameStacker):
    """The patch has `context_bins` on either side, or as many as there are before an edge.

    Every worker holds all the training frames, so by default there are only the paper's 100 rows.
    """

    context_bins: Annotated[NonNegativeInt | Literal["all"], ANY_CASE] = 0
    training_rows: PositiveInt | None = 100

    @abstractmethod
    def learn(self, patches: NDArray, labels: NDArray, columns: NDArray) -> Any:
        """Fit one frequency to float32 (frame, column) `patches` and (frame,) bool `labels`, which
        may be all alike. `columns` are the patch's places among the frame's features."""

    @abstractmethod
    def combine(self, learned: Sequence[Any], n_features: int) -> dict[str, NDArray]:
        """A model's arrays, from what each frequency has learned."""

    def partition(self, rows: Iterable[Spectra]) -> Examples:
        pairs = [(pack(self.frame_features(row)), speech_dominates(row.oracle)) for row in rows]
        return Examples(*map(np.concatenate, zip(*pairs, strict=True)))

    def fit(self, data: TrainingData) -> Fit:
        bins = range(len(data.stft.frequencies_hz))
        bands = [bins[start : start + _BINS_PER_TASK] for start in bins[::_BINS_PER_TASK]]
        learned = data.sample().on_all("Training by frequency", _learn_band, bands, self)
        n_features = self.count_features(data.stft, len(data.members))
        arrays = self.combine([each for band in learned for each in band], n_features)
        return Fit(arrays, {}, without_held_out=arrays)


def _learn_band(band: range, stacker: PerFrequency, *parts: Examples) -> list[Any]:
    n_bins, n_features = parts[0].targets.shape[1], parts[0].features.shape[1]
    reach = n_bins if stacker.context_bins == "all" else stacker.context_bins
    bin_of_column, learned = np.arange(n_features - 1) % n_bins, []
    for bin in band:
        columns = np.flatnonzero(np.abs(bin_of_column - bin) <= reach)
        patches = unpack(np.concatenate([each.features.take(columns, axis=1) for each in parts]))
        labels = np.concatenate([each.targets[:, bin] for each in parts])
        learned.append(stacker.learn(patches, labels, columns))
    return learned
