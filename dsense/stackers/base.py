"""The interface of a stacker, and the data that a stacker is given."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from dsense.dsp.masks import PowerRatio, amplitude_gain, power_ratio
from dsense.dsp.stft import Stft
from dsense.errors import DsenseError
from dsense.settings import Settings
from dsense.tasks.workers import Partitions, SumOver

Arrays = Mapping[str, NDArray]
Split = Literal["fit", "held", "all"]


class Spectra(Protocol):
    """One block of one channel, in the pipeline's STFT. Each array is computed on first use."""

    @property
    def stft(self) -> Stft: ...

    @property
    def noisy_waveform(self) -> NDArray:
        """(sample,) input, at the STFT's sample rate, with a full scale of 1."""

    @property
    def noisy(self) -> NDArray:
        """(frame, frequency) complex spectrum of the input."""

    @property
    def present(self) -> NDArray:
        """(algorithm,) bool: whether each member worked. At least one member did."""

    @property
    def masks(self) -> PowerRatio:
        """(algorithm, frame, frequency) masks of the members; NaN for one that is not `present`."""

    @property
    def waveforms(self) -> NDArray:
        """(algorithm, sample) outputs of the members; NaN for one that is not `present`."""

    @property
    def clean_waveform(self) -> NDArray:
        """(sample,) clean speech. In training only."""

    @property
    def oracle(self) -> PowerRatio:
        """(frame, frequency) mask of the clean speech. In training only."""

    @property
    def origin(self) -> tuple[str, str, str]:
        """The names of the block, its speaker (or "") and its clean recording. In training only."""


def filled_masks(spectra: Spectra) -> PowerRatio:
    """(algorithm, frame, frequency) masks, where a failed member gets the mean of the others."""
    masks, present = spectra.masks, spectra.present
    if present.all():
        return masks
    return PowerRatio(np.where(present[:, None, None], masks, masks[present].mean(axis=0)))


class Checkpoint(Protocol):
    """Lets a long training resume after an interruption."""

    def load(self) -> Arrays | None:
        """The arrays last saved by an unfinished training with the same data and settings."""

    def save(self, arrays: Arrays) -> None: ...


@dataclass(frozen=True)
class Parent:
    """A trained model to start from."""

    name: str
    stacker: "Stacker"
    stft: Stft
    members: Sequence[str]
    arrays: Arrays


class TrainingData(Protocol):
    """The training blocks, which stay on the workers. Some are held out for validation.

    Most stackers need only `scan`. One that makes many passes over the data defines
    `Stacker.partition`, and calls `sum_over` or `sample`, which keep partitions in memory.
    """

    stft: Stft
    members: Sequence[str]
    parent: Parent | None
    checkpoint: Checkpoint

    @property
    def can_validate(self) -> bool:
        """False if there was too little speech to hold any out."""

    def scan(self, title: str, function: Callable[..., tuple], /, *args: object) -> tuple:
        """Call `function(blocks, *args)` on the workers, and add up the tuples that it returns.

        `blocks` yields a batch of `Spectra` that are not held out. `title` labels the progress bar.
        """

    def sum_over(self, split: Split) -> SumOver:
        """A function that sums over the partitions: those "held" out, those to "fit", or "all"."""

    def sample(self, most: int = ...) -> Partitions:
        """Load up to `most` partitions of random blocks that are not held out."""

    def compute_once(self, function: Callable[..., object], /, *args: object) -> Partitions:
        """Compute `function(*args)` on one worker, and keep the result as a single partition."""

    def validate(self, candidate: Arrays) -> float:
        """The mean SDR in dB on the held-out speech, if the stacker used these arrays."""

    def step(self, title: str) -> Callable[[float], None]:
        """Start a progress bar. Call the returned function with the fraction that is done."""


@dataclass(frozen=True)
class Fit:
    """The result of training: the learned `arrays`, JSON `facts` to save, and `notes` for the user.

    A stacker that trains on the held-out speech too also gives the arrays that it had learned
    `without_held_out`. They are used to compare it fairly with its members. One that went on
    from a trained model gives that model's arrays as `start`, so that the gain can be measured.
    """

    arrays: Arrays
    facts: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    without_held_out: Arrays | None = None
    start: Arrays | None = None


class Stacker(Settings):
    """Combines the members' outputs. The fields of a subclass are its settings in a pipeline file.

    A subclass must define `predict`, and also `fit` if it learns. Another package offers its
    subclass in the entry-point group `dsense.stackers`.

    >>> class Strictest(Stacker):
    ...     def predict(self, arrays, spectra):
    ...         return spectra.masks[spectra.present].min(axis=0)
    >>> from types import SimpleNamespace
    >>> two = SimpleNamespace(masks=np.array([[[0.9, 0.2]], [[0.5, 0.4]]]), present=[True, True])
    >>> Strictest().predict({}, two)
    array([[0.5, 0.2]])
    """

    version: ClassVar[int] = 1
    """Raise this when the results change, so that models and outputs are made again."""
    fuses_waveforms: ClassVar[bool] = False
    """Whether `predict` returns a complex spectrum, and not a mask."""
    holds_out_noises: ClassVar[bool] = False
    """Whether validation holds out some noises as well as some speakers."""
    gain_is_probability: ClassVar[bool] = False
    """Whether the probability of speech is the square root of the mask, and not the mask."""

    training_rows: PositiveInt | None = None
    """Train on at most this many blocks, chosen at random from those that are not held out."""

    @abstractmethod
    def predict(self, arrays: Arrays, spectra: Spectra) -> NDArray:
        """Return the (frame, frequency) mask: the share of the power to keep, from 0 to 1.

        `arrays` are those that `fit` learned.
        """

    def fit(self, data: TrainingData) -> Fit:
        """Learn the arrays for `predict`. By default nothing is learned."""
        return Fit({})

    def accepts(self, arrays: Arrays, stft: Stft, n_members: int) -> bool:
        """Check a saved model's arrays. False or a `KeyError` reports the model as damaged."""
        return True

    def partition(self, blocks: Iterable[Spectra], /) -> Any:
        """Turn a batch of blocks into one partition for `TrainingData.sum_over` and `sample`."""

    def check(self) -> None:
        """Raise `DsenseError`, before any work, if something that training needs is missing."""

    @property
    def needs_members(self) -> bool:
        """False if the stacker looks only at the noisy input."""
        return True

    @property
    def parent(self) -> str | Path:
        """The model to start from: a bundled model's name, a folder, or "" for none."""
        return ""

    def located(self, folder: Path) -> Self:
        """This stacker, with the relative paths in its settings taken from `folder`."""
        return self


class Prediction:
    """A trained stacker's result for one block, `spectra`. All arrays are (frame, frequency)."""

    def __init__(self, stacker: Stacker, values: NDArray, spectra: Spectra) -> None:
        """`values` are what the stacker's `predict` returned."""
        self.spectra, self._stacker, self._values = spectra, stacker, values
        stft = spectra.stft
        expected = (stft.count_frames(len(spectra.noisy_waveform)), len(stft.frequencies_hz))
        if np.shape(self._values) != expected:
            raise DsenseError(
                f"{type(stacker).__name__}.predict returned the shape {np.shape(self._values)}. "
                f"It must return (frame, frequency), which is {expected} here."
            )

    @property
    def mask(self) -> PowerRatio:
        """The share of the input's power that is kept, from 0 to 1."""
        if self._stacker.fuses_waveforms:
            return power_ratio(self._values, self.spectra.noisy)
        return PowerRatio(self._values)

    @property
    def spectrum(self) -> NDArray:
        """The complex spectrum of the speech."""
        if self._stacker.fuses_waveforms:
            return self._values
        return self.spectra.noisy * amplitude_gain(self.mask)

    @property
    def reliability(self) -> NDArray:
        """The probability that speech dominates each time-frequency bin."""
        return amplitude_gain(self.mask) if self._stacker.gain_is_probability else self.mask
