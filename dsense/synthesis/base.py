"""The interface of a synthesis, and the simplest synthesis."""

from abc import abstractmethod
from typing import ClassVar

from numpy.typing import NDArray

from dsense.dsp.gmm import Gmm
from dsense.settings import Settings
from dsense.stackers.base import Prediction


class Synthesis(Settings):
    """Turns a stacker's prediction into speech. The fields of a subclass are its settings.

    Another package offers its subclass in the entry-point group `dsense.syntheses`.
    """

    version: ClassVar[int] = 1
    """Raise this when the output changes, so that outputs are made again."""

    @abstractmethod
    def spectrum(self, prediction: Prediction, speech: Gmm | None) -> NDArray:
        """Return the complex (frame, frequency) spectrum of the speech.

        `speech` is the model's GMM of clean speech. It is None unless this is a `Reconstruction`.
        """


class Masking(Synthesis):
    """Applies the stacker's mask to the noisy spectrum. This is also called refiltering."""

    def spectrum(self, prediction: Prediction, speech: Gmm | None) -> NDArray:
        return prediction.spectrum
