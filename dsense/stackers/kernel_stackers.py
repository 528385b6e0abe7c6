"""A relevance or support vector machine for each frequency, on a sample of the training frames."""

import itertools
import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PositiveInt

from dsense.dsp.features import Features, Group, count_values, with_context
from dsense.dsp.masks import PowerRatio, rounded, speech_exceeds_noise
from dsense.dsp.stft import Stft
from dsense.errors import DsenseError
from dsense.fs.content import digest
from dsense.settings import ANY_CASE, ONE_OR_MORE
from dsense.stackers.base import Arrays, Fit, Spectra, Stacker, TrainingData, filled_masks
from dsense.stats.kernels import KERNELS, Bank, Design, Kernel, kernel_matrix, median_distance
from dsense.stats.rvm import fit_rvm

_FEWEST_FRAMES, _MOST_FRAMES = 30, 20_000
_FOLDS, _VALIDATION_FRAMES = 3, 3_000
_BINS_PER_TASK = 4
_THIRDS = 3
_Width = Annotated[float, Field(ge=0.01, le=100)]


@dataclass(frozen=True)
class FrameSample:
    """The `most` frames with the lowest random `priorities`. Samples of parts can be added.

    `points` is (frame, feature) and `labels` is (frame, frequency). `origins` is (frame, 3). It
    numbers each frame's speaker, its clean recording, and the third of the block that it lies in.
    """

    most: int
    priorities: NDArray
    points: NDArray
    labels: NDArray
    origins: NDArray

    def __add__(self, other: "FrameSample") -> "FrameSample":
        kept = np.argsort(np.r_[self.priorities, other.priorities], kind="stable")[: self.most]
        pairs = zip(self._arrays(), other._arrays(), strict=True)
        return FrameSample(self.most, *(np.concatenate(pair)[kept] for pair in pairs))

    def folds(self, count: int) -> NDArray:
        """Assign each frame to one of `count` folds for cross-validation, as (frame,) numbers.

        Whole speakers stay together if possible, or else recordings, or else stretches of time.
        Near copies of a frame in two folds would favour narrow kernels.
        """
        for origins in self.origins.T:
            _, group, sizes = np.unique(origins, return_inverse=True, return_counts=True)
            if len(sizes) >= count and sizes.max() <= len(origins) / 2:
                break
        fold_of, filled = np.zeros(len(sizes), int), np.zeros(count)
        for largest in np.argsort(-sizes, kind="stable"):
            fold_of[largest] = filled.argmin()
            filled[fold_of[largest]] += sizes[largest]
        return fold_of[group]

    def _arrays(self) -> tuple[NDArray, ...]:
        return self.priorities, self.points, self.labels, self.origins


def draw_frames(
    blocks: Iterable[Spectra], groups: Sequence[str], context_frames: int, most: int, seed: int
) -> tuple[FrameSample]:
    """Draw up to `most` frames with the feature `groups`. Digital silence is left out."""
    sample = None
    for block in blocks:
        label, speaker, recording = (int(digest(name), 16) >> 1 for name in block.origin)
        priorities = np.random.default_rng([seed, label]).random(len(block.noisy))
        highest = sample.priorities[-1] if sample and len(sample.priorities) == most else 1
        frames = np.argsort(priorities)
        frames = frames[(priorities[frames] < highest) & block.noisy[frames].any(axis=1)][:most]
        if sample and not len(frames):
            continue
        masks = filled_masks(block) if "masks" in groups else None
        values = Features(block.noisy_waveform, block.stft, masks).gather(groups)
        labels = speech_exceeds_noise(block.stft.analyse(block.clean_waveform), block.noisy)
        origins = np.broadcast_arrays(speaker, recording, frames * _THIRDS // len(priorities))
        drawn = FrameSample(
            most,
            priorities[frames],
            with_context(values, frames, context_frames),
            labels[frames],
            np.stack(origins, axis=1),
        )
        sample = sample + drawn if sample else drawn
    assert sample
    return (sample,)


class _Choice(NamedTuple):
    """A candidate of cross-validation. `width` is in median distances. Only an SVM has a `c`."""

    kernel: Kernel
    width: float
    c: float | None

    @property
    def title(self) -> str:
        return f"{self.kernel}, width {self.width:g}" + (f", C {self.c:g}" if self.c else "")


class _KernelStacker(Stacker):
    """Classifies whether speech has more power than the noise in each time-frequency bin.

    If several kernels or widths are given, cross-validation on `validation_bins` frequencies
    chooses the most accurate (Weiss & Ellis 2006).
    """

    gain_is_probability: ClassVar[bool] = True

    features: Annotated[tuple[Group, ...], ONE_OR_MORE] = ("spectrum",)
    context_frames: int = Field(default=5, ge=0, le=20)
    frames: int = Field(default=2_000, ge=_FEWEST_FRAMES, le=_MOST_FRAMES)
    kernel: Annotated[tuple[Kernel, ...], ONE_OR_MORE] = KERNELS
    width: Annotated[tuple[_Width, ...], ONE_OR_MORE] = (0.5, 1, 2)
    validation_bins: PositiveInt = 8
    seed: int = Field(default=0, ge=0)
    training_rows: PositiveInt | None = 1_000

    @abstractmethod
    def fit_weights(self, kernel: NDArray, labels: NDArray, c: float | None) -> NDArray:
        """Map a (frame, frame) kernel and (frame,) bool labels to (frame + 1,) weights.

        The labels include both classes. The last weight is the intercept.
        """

    @property
    def needs_members(self) -> bool:
        return "masks" in self.features

    def fit(self, data: TrainingData) -> Fit:
        drawing = (self.features, self.context_frames, self.frames, self.seed)
        [sample] = data.scan("Drawing frames", draw_frames, *drawing)
        if len(sample.points) < _FEWEST_FRAMES:
            raise DsenseError(
                f"The training data has only {len(sample.points)} frames that are not silent, and "
                f"{_FEWEST_FRAMES} are needed. Give more speech."
            )
        centres, scales = self._centres_and_scales(sample.points, data)
        sample = replace(sample, points=(sample.points - centres) * scales)
        unit = median_distance(sample.points)
        accuracies = self._cross_validate(data, sample, unit)
        best = max(accuracies, key=lambda choice: accuracies[choice])

        matrix = data.compute_once(
            kernel_matrix, best.kernel, best.width * unit, *[sample.points] * 2
        )
        bands = np.split(sample.labels.T, range(0, sample.labels.shape[1], _BINS_PER_TASK)[1:])
        learned = matrix.on_all("Training by frequency", _learn_band, bands, self, best.c)
        weights = np.concatenate([each for each, _ in learned]).astype(np.float32)
        in_use = weights[:, :-1].any(axis=0)
        design = Design(
            stft=data.stft,
            features=self.features,
            context_frames=self.context_frames,
            n_members=len(data.members) if self.needs_members else 0,
            kernel=best.kernel,
            length=best.width * unit,
            is_soft=isinstance(self, Rvm) and self.output == "soft",
        )
        bank = Bank(design, centres, scales, sample.points[in_use], weights[:, np.r_[in_use, True]])
        facts = {
            "frames": len(sample.points),
            "kernel": best.title,
            "vectors_per_frequency": round(np.count_nonzero(weights[:, :-1]) / len(weights), 1),
            "vectors_in_all": len(bank.vectors),
            "seconds_per_frequency": round(sum(each for _, each in learned) / len(weights), 4),
            "validation_accuracy": {
                each.title: round(value, 4) for each, value in accuracies.items() if value
            },
        }
        return Fit(bank.arrays(), facts)

    def accepts(self, arrays: Arrays, stft: Stft, n_members: int) -> bool:
        design = Bank.of(arrays).design
        expected = (stft, self.features, n_members if self.needs_members else 0)
        return (design.stft, design.features, design.n_members) == expected

    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        masks = filled_masks(spectra) if self.needs_members else None
        return rounded(Bank.of(arrays).gain(spectra.noisy_waveform, masks) ** 2)

    def _centres_and_scales(self, points: NDArray, data: TrainingData) -> tuple[NDArray, NDArray]:
        """Return (feature,) centres and scales that give each group of features a variance of 1."""
        sizes = [
            count_values(name, data.stft, len(data.members)) * (self.context_frames + 1)
            for name in self.features
        ]
        spreads = points.std(axis=0, dtype=np.float64)
        # A band that is empty in training must not dominate the others when it later has sound.
        floors = [0.1 * each.mean() or 1 for each in np.split(spreads, np.cumsum(sizes)[:-1])]
        spreads = np.maximum(spreads, np.repeat(floors, sizes))
        scales = 1 / (spreads * np.repeat(np.sqrt(sizes), sizes))
        return points.mean(axis=0, dtype=np.float64).astype(np.float32), scales.astype(np.float32)

    def _cross_validate(
        self, data: TrainingData, sample: FrameSample, unit: float
    ) -> dict[_Choice, float]:
        """Return each choice's accuracy. A single choice is not tested, and gets 0."""
        costs = self.c if isinstance(self, KernelSvm) else (None,)
        kernels = itertools.product(self.kernel, self.width)
        tasks = [[_Choice(kernel, width, c) for c in costs] for kernel, width in kernels]
        choices = [choice for task in tasks for choice in task]
        if len(choices) == 1:
            return {choices[0]: 0.0}
        n_bins, some = sample.labels.shape[1], slice(_VALIDATION_FRAMES)
        count = min(self.validation_bins, n_bins)
        bins = ((np.arange(count) + 0.5) * n_bins / count).astype(int)
        folds = sample.points[some], sample.labels[some, bins].T, sample.folds(_FOLDS)[some]
        shared = data.compute_once(tuple, folds)
        scores = shared.on_all("Choosing a kernel", _accuracies, tasks, self, unit)
        return dict(zip(choices, itertools.chain(*scores), strict=True))


class Rvm(_KernelStacker):
    """A relevance vector machine. `fit_rvm` explains `vector_cost` and `max_variance`."""

    output: Annotated[Literal["soft", "binary"], ANY_CASE] = "soft"
    vector_cost: float = Field(default=0.2, ge=0)
    max_variance: PositiveFloat = 32.0

    def fit_weights(self, kernel: NDArray, labels: NDArray, c: float | None) -> NDArray:
        return fit_rvm(kernel, labels, self.vector_cost, self.max_variance)


class KernelSvm(_KernelStacker):
    """A support vector machine. `c` lists the values of LIBSVM's C to choose from."""

    # libsvm takes its own copy of the kernel matrix, in double precision.
    frames: int = Field(default=2_000, ge=_FEWEST_FRAMES, le=_MOST_FRAMES // 2)
    c: Annotated[tuple[Annotated[float, Field(gt=0, le=1e4)], ...], ONE_OR_MORE] = (0.25, 1, 4)

    def fit_weights(self, kernel: NDArray, labels: NDArray, c: float | None) -> NDArray:
        from sklearn.svm import SVC  # slow to import

        svm, weights = SVC(C=c, kernel="precomputed").fit(kernel, labels), np.zeros(len(labels) + 1)
        weights[svm.support_], weights[-1] = svm.dual_coef_[0], svm.intercept_[0]
        return weights


def _accuracies(
    choices: list[_Choice], stacker: _KernelStacker, unit: float, sample: tuple[NDArray, ...]
) -> list[float]:
    """Cross-validate choices that differ only in `c`.

    `sample` has (frame, feature) points, (frequency, frame) labels and (frame,) fold numbers.
    """
    points, labels, folds = sample
    matrix = kernel_matrix(choices[0].kernel, choices[0].width * unit, points, points)
    correct = np.zeros(len(choices))
    for held in (folds == number for number in np.unique(folds)):
        among, across = matrix[np.ix_(~held, ~held)], matrix[np.ix_(held, ~held)]
        for index, choice in enumerate(choices):
            weights, _ = _learn_band(labels[:, ~held], stacker, choice.c, among)
            sums = across @ weights[:, :-1].T + weights[:, -1]
            correct[index] += np.sum((sums.T >= 0) == labels[:, held])
    return (correct / labels.size).tolist()


def _learn_band(
    band: NDArray, stacker: _KernelStacker, c: float | None, kernel: NDArray
) -> tuple[NDArray, float]:
    """Map (frequency, frame) labels to (frequency, frame + 1) weights, and the seconds it took."""
    weights, started = np.zeros((len(band), len(kernel) + 1)), time.thread_time()
    for own, labels in zip(weights, band, strict=True):
        if labels.any() and not labels.all():
            own[:] = stacker.fit_weights(kernel, labels, c)
        else:  # only one class, so the odds come from Laplace's rule of succession
            own[-1] = np.log1p(len(labels)) * (1 if labels.any() else -1)
    return weights, time.thread_time() - started
