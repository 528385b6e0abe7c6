"""What a stacker is, and what it is given."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

from numpy.typing import NDArray

from dsense.masks import PowerRatio
from dsense.settings import Settings

Arrays = Mapping[str, NDArray]
Split = Literal["fit", "held", "all"]


class Spectra(Protocol):
    """One stretch of one channel, in the common STFT. Only what is asked for is computed."""

    @property
    def noisy(self) -> NDArray:
        """(frame, frequency) complex."""

    @property
    def masks(self) -> PowerRatio:
        """(algorithm, frame, frequency), in the pipeline's order; NaN for one not `present`."""

    @property
    def present(self) -> NDArray:
        """(algorithm,) whether each member worked. At least one did; in training, all did."""

    @property
    def oracle(self) -> PowerRatio:
        """(frame, frequency); in training only."""


class SumOver(Protocol):
    def __call__(self, function: Callable[..., tuple], /, *args: object) -> tuple:
        """Add up the tuples that `function(partition, *args)` gives for each partition."""


class TrainingData(Protocol):
    """Partitions made by `Stacker.partition`, wherever they are kept."""

    @property
    def can_validate(self) -> bool:
        """False if there was too little speech to hold any out."""

    def over(self, split: Split) -> SumOver:
        """Sums over the partitions "held" out, the others to "fit" to, or "all" of them."""

    def validate(self, candidate: Arrays) -> float:
        """Mean SDR in dB of a candidate's output, on the held-out speech."""

    def step(self, title: str) -> Callable[[float], None]:
        """Start showing a long step; call the result with the fraction done."""


@dataclass(frozen=True)
class Fit:
    """What was learned, JSON `facts` on how, and `notes` that the user should read."""

    arrays: Arrays
    facts: Mapping[str, Any]
    notes: Sequence[str] = ()


class Stacker(Settings):
    """A way to learn a mask from the members'. Raise `version` when training changes."""

    version: ClassVar[int]

    @abstractmethod
    def partition(self, rows: Iterable[Spectra]) -> Any:
        """Turn some training rows into what `fit` sums over."""

    @abstractmethod
    def fit(self, data: TrainingData) -> Fit: ...

    @abstractmethod
    def predict(self, arrays: Arrays, spectra: Spectra) -> PowerRatio:
        """(frame, frequency)."""
