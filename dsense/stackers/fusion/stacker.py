"""The fusion as a pipeline names it."""

from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr

from dsense.dsp.stft import Stft
from dsense.fs.paths import joined
from dsense.stackers.base import Arrays, Fit, Spectra, Stacker, TrainingData
from dsense.stackers.fusion.applying import fuse
from dsense.stackers.fusion.clips import Clips, error_products, trust_from
from dsense.stackers.fusion.features import grid_of
from dsense.stackers.fusion.training import Job, require_torch, train
from dsense.stackers.fusion.weights import CELLS_PER_BAND, Size, inherit, initial_weights

_PARTITIONS_FOR_TRUST = 16


class Fusion(Stacker):
    """docs/pipelines.md explains the settings."""

    version: ClassVar[int] = 1
    fuses_waveforms: ClassVar[bool] = True
    holds_out_noises: ClassVar[bool] = True  # it is large enough to learn them by heart

    steps: int = Field(default=2_000, ge=1, le=10_000_000)
    replicas: int = Field(default=2, ge=1, le=256)
    start_from: str = "fast"
    learning_rate: float = Field(default=0.004, gt=0, le=0.1)
    patience: int = Field(default=4, ge=1)
    spectral_weight: float = Field(default=1.0, ge=0, le=100)
    speed_jitter: float = Field(default=0.08, ge=0, le=0.3)
    seed: int = Field(default=0, ge=0)
    width: int = Field(default=72, ge=4, le=512)
    memory: int = Field(default=32, ge=4, le=512)
    blocks: int = Field(default=3, ge=1, le=16)

    _folder: Path = PrivateAttr(default=Path())  # not a setting, so that models do not record it

    @property
    def parent(self) -> str | Path:
        return joined(self._folder, self.start_from) if "/" in self.start_from else self.start_from

    def located(self, folder: Path) -> Self:
        located = self.model_copy()
        located._folder = folder.absolute()
        return located

    def accepts(self, arrays: Arrays, stft: Stft, n_members: int) -> bool:
        trust = np.ones(n_members)
        weights = initial_weights(self._size(stft, n_members), trust, self.seed)
        shapes = {name: array.shape for name, array in (weights | {"trust": trust}).items()}
        return shapes == {name: array.shape for name, array in arrays.items()}

    def check(self) -> None:
        require_torch()

    def partition(self, rows: Iterable[Spectra]) -> Clips:
        return Clips.of(rows)

    def fit(self, data: TrainingData) -> Fit:
        size = self._size(data.stft, len(data.members))
        trust = trust_from(*data.sample(_PARTITIONS_FOR_TRUST).sum(error_products))
        weights, notes = initial_weights(size, trust, self.seed), []
        started_from = {}
        if parent := data.parent:
            its_size = isinstance(parent.stacker, Fusion) and parent.stacker._size(
                parent.stft, size.n_members
            )
            if parent.stft == data.stft and its_size == size:
                weights = inherit(parent.arrays, parent.members, data.members, trust)
                started_from = {"started_from": parent.name}
            else:
                notes.append(
                    f"Trained from scratch: {parent.name} is not a fusion of this STFT and size."
                )
        if not data.can_validate:
            notes.append("There is too little speech to hold any out, so nothing stopped it early.")
        settings = self.model_dump(include=set(Job.__annotations__))
        arrays, schedule = train(Job(size, data.stft, trust, **settings), weights, data)
        if data.can_validate and not schedule.best_step:
            notes.append(
                "Training never raised the held-out SDR, so the model keeps the weights that it "
                "started with. Try more data, more steps or a lower learning_rate."
            )
        facts = {
            **started_from,
            "steps": schedule.step,
            "kept_step": schedule.best_step if data.can_validate else schedule.step,
        }
        return Fit(arrays, facts, notes, without_held_out=arrays)

    def predict(self, arrays: Arrays, spectra: Spectra) -> NDArray:
        return fuse(arrays, self._size(spectra.stft, len(spectra.present)), spectra)

    def _size(self, stft: Stft, n_members: int) -> Size:
        n_bands = grid_of(stft, CELLS_PER_BAND).n_cells // CELLS_PER_BAND
        return Size(n_members, n_bands, self.width, self.memory, self.blocks)
