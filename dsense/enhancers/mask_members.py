"""The pitch mask and the RVM mask of Weiss & Ellis (2006), as enhancers."""

import functools
import json
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dsense.dsp import pitch
from dsense.dsp.stft import Stft
from dsense.enhancers.base import Segment, SpectralEnhancer
from dsense.errors import DsenseError
from dsense.fs.content import MODEL_DESCRIPTION, UNREADABLE, file_digest, read_arrays
from dsense.fs.paths import PathSetting, stamp
from dsense.stats.kernels import Bank


class Pitch(SpectralEnhancer):
    """Keeps the bins of voiced frames whose agreement with the pitch is above a threshold."""

    version: ClassVar[int] = 1
    warm_up_seconds: ClassVar[int] = 1

    unvoiced_score: float = Field(default=0.3, ge=-1, le=1)
    threshold: float = Field(default=0.6, ge=-1, le=1)
    envelope_threshold: float = Field(default=0.48, ge=-1, le=1)

    @property
    def stft(self) -> Stft:
        return Stft(sample_rate_hz=pitch.RATE_HZ, frame_samples=256, hop_samples=64, window="hann")

    def mask(self, segment: Segment) -> NDArray:
        correlogram = pitch.Correlogram(segment.samples, self.stft)
        is_low = self.stft.frequencies_hz < pitch.ENVELOPES_FROM_HZ
        thresholds = np.where(is_low, self.threshold, self.envelope_threshold)
        return correlogram.agreement(correlogram.track(self.unvoiced_score)) > thresholds


class TrainedRvm(SpectralEnhancer):
    """Applies a trained rvm or kernel-svm stacker. `model` is its folder or its .npz file."""

    version: ClassVar[int] = 1
    warm_up_seconds: ClassVar[int] = 1

    model: PathSetting

    @property
    def stft(self) -> Stft:
        return self._loaded()[0].design.stft

    def check(self) -> None:
        self._loaded()

    def files(self) -> dict[str, Path]:
        return {"model": _arrays_file(self.model)}

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"model": self._loaded()[1]}

    def mask(self, segment: Segment) -> NDArray:
        return self._loaded()[0].gain(segment.samples)

    def _loaded(self) -> tuple[Bank, str]:
        # model.json holds a hash of the arrays, so it changes whenever they do.
        watched = self.model / MODEL_DESCRIPTION if self.model.is_dir() else self.model
        try:
            bank, content = _load_bank(self.model, stamp(watched))
        except UNREADABLE as error:
            raise DsenseError(
                f"{self.model}: not the model of an rvm or kernel-svm stacker ({error}). "
                f"Make one with `dsense run rvm-2006`."
            ) from None
        if bank.design.n_members:
            raise DsenseError(
                f"{self.model}: this model needs the masks of members of its own, so it cannot be "
                f'a member. Train it without the feature "masks".'
            )
        return bank, content


@functools.lru_cache(maxsize=4)
def _load_bank(model: Path, _stamp: str) -> tuple[Bank, str]:
    path = _arrays_file(model)
    return Bank.of(read_arrays(path)), file_digest(path)


def _arrays_file(model: Path) -> Path:
    if not model.is_dir():
        return model
    return model / json.loads((model / MODEL_DESCRIPTION).read_text(encoding="utf-8"))["arrays"]
