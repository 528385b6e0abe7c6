"""What a stacker is, and what it is given."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from dsense.dsp.masks import PowerRatio, amplitude_gain, power_ratio
from dsense.dsp.stft import Stft
from dsense.settings import Settings
from dsense.tasks.workers import Partitions, SumOver

Arrays = Mapping[str, NDArray]
Split = Literal["fit", "held", "all"]


class Spectra(Protocol):
    """One stretch of one channel, in the common STFT. Only what is asked for is computed."""

    @property
    def stft(self) -> Stft: ...

    @property
    def noisy_waveform(self) -> NDArray:
        """(sample,)."""

    @property
    def noisy(self) -> NDArray:
        """(frame, frequency) complex."""

    @property
    def present(self) -> NDArray:
        """(algorithm,) whether each member worked. At least one did; in training, all did."""

    @property
    def masks(self) -> PowerRatio:
        """(algorithm, frame, frequency), in the pipeline's order; NaN for one not `present`."""

    @property
    def waveforms(self) -> NDArray:
        """(algorithm, sample), likewise."""

    @property
    def clean_waveform(self) -> NDArray:
        """(sample,); in training only."""

    @property
    def oracle(self) -> PowerRatio:
        """(frame, frequency); in training only."""

    @property
    def origin(self) -> tuple[str, str, str]:
        """Names for the row, its speaker if known, and its clean recording; in training only."""


def filled_masks(spectra: Spectra) -> PowerRatio:
    """A failed member's is the others' mean: the nearest thing to what a stacker was trained on."""
    masks, present = spectra.masks, spectra.present
    if present.all():
        return masks
    return PowerRatio(np.where(present[:, None, None], masks, masks[present].mean(axis=0)))


class Checkpoint(Protocol):
    def load(self) -> Arrays | None:
        """What an unfinished training on the same data and settings last saved."""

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
    stft: Stft
    members: Sequence[str]
    parent: Parent | None
    checkpoint: Checkpoint

    @property
    def can_validate(self) -> bool:
        """False if there was too little speech to hold any out."""

    def over(self, split: Split) -> SumOver:
        """Sums over the partitions "held" out, the others to "fit" to, or "all" of them."""

    def sample(self, most: int = ...) -> Partitions:
        """Up to `most` partitions of random rows to fit to. No other rows are read."""

    def scan(self, title: str, function: Callable[..., tuple], /, *args: object) -> tuple:
        """Add up `function(rows, *args)` over batches of the `Spectra` to fit to, keeping none."""

    def made(self, function: Callable[..., object], /, *args: object) -> Partitions:
        """One partition, `function(*args)`, made once on a worker."""

    def validate(self, candidate: Arrays) -> float:
        """Mean SDR in dB of a candidate's output, on the held-out speech."""

    def step(self, title: str) -> Callable[[float], None]:
        """Start showing a long step; call the result with the fraction done."""


@dataclass(frozen=True)
class Fit:
    """What was learned, JSON `facts` on how, and `notes` that the user should read.

    `without_held_out` is what was learned before the held-out speech joined in, if it ever did.
    """

    arrays: Arrays
    facts: Mapping[str, Any]
    notes: Sequence[str] = ()
    without_held_out: Arrays | None = None


class Stacker(Settings):
    """A way to learn to combine the members. Raise `version` when its results change."""

    version: ClassVar[int]
    fuses_waveforms: ClassVar[bool] = False
    holds_out_noises: ClassVar[bool] = False
    gain_is_probability: ClassVar[bool] = False

    training_rows: PositiveInt | None = None
    """Train on only so many of the rows that are not held out, chosen at random."""

    @property
    def parent(self) -> str | Path:
        """A model to start from: a bundled one's name, a folder, or nothing."""
        return ""

    @property
    def needs_members(self) -> bool:
        return True

    def located(self, folder: Path) -> Self:
        """With its paths taken from `folder`."""
        return self

    def check(self) -> None:
        """Raise `DsenseError`, before any work, if something that training needs is missing."""

    @abstractmethod
    def accepts(self, arrays: Arrays, stft: Stft, n_members: int) -> bool:
        """Whether `fit` could have given such arrays. A missing one raises `KeyError`."""

    def partition(self, rows: Iterable[Spectra]) -> Any:
        """Turn some training rows into what `fit` works on, if it asks for partitions."""

    @abstractmethod
    def fit(self, data: TrainingData) -> Fit: ...

    @abstractmethod
    def predict(self, arrays: Arrays, spectra: Spectra) -> NDArray:
        """(frame, frequency): the complex spectrum if it `fuses_waveforms`, else a `PowerRatio`."""


class Prediction:
    """What a trained stacker makes of some `spectra`. All arrays are (frame, frequency)."""

    def __init__(self, stacker: Stacker, arrays: Arrays, spectra: Spectra) -> None:
        self.spectra, self._stacker = spectra, stacker
        self._values = stacker.predict(arrays, spectra)

    @property
    def mask(self) -> PowerRatio:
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
