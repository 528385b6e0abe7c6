"""What a synthesis is, and the simplest one."""

from abc import abstractmethod
from typing import ClassVar

from numpy.typing import NDArray

from dsense.dsp.gmm import Gmm
from dsense.settings import Settings
from dsense.stackers.base import Prediction


class Synthesis(Settings):
    """A way from a stacker's prediction to speech. Raise `version` when its output changes."""

    version: ClassVar[int]

    @abstractmethod
    def spectrum(self, prediction: Prediction, speech: Gmm | None) -> NDArray:
        """The complex (frame, frequency) spectrum of the speech. `speech` is the model's GMM."""


class Masking(Synthesis):
    """The noisy spectrum under the stacker's mask. Also called refiltering."""

    version: ClassVar[int] = 1

    def spectrum(self, prediction: Prediction, speech: Gmm | None) -> NDArray:
        return prediction.spectrum
