"""The fusion as a pipeline names it."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PrivateAttr

from dsense.dsp.stft import Stft
from dsense.errors import require_extra
from dsense.fs.paths import joined
from dsense.stackers.base import Arrays, Fit, Parent, Spectra, Stacker, TrainingData
from dsense.stackers.fusion.applying import fuse
from dsense.stackers.fusion.clips import Clips, best_average, error_products
from dsense.stackers.fusion.features import grid_of
from dsense.stackers.fusion.network import (
    Size,
    count_blocks,
    deepened,
    fixed_arrays,
    inherit,
    initial_weights,
)
from dsense.stackers.fusion.training import STEPS_PER_ROUND, Course, Job, train

_PARTITIONS_FOR_AVERAGE = 16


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
        equal = np.ones(n_members)
        weights = initial_weights(self.size(stft, n_members, arrays), equal, self.seed)
        expected = weights | {"trust": equal} | fixed_arrays(arrays)
        return {k: v.shape for k, v in expected.items()} == {k: v.shape for k, v in arrays.items()}

    def check(self) -> None:
        require_extra("Training the fusion", "train", "torch")

    def partition(self, blocks: Iterable[Spectra]) -> Clips:
        return Clips.of(blocks)

    def fit(self, data: TrainingData) -> Fit:
        member_weights = best_average(*data.sample(_PARTITIONS_FOR_AVERAGE).sum(error_products))
        job, start = self.start(data.stft, data.members, member_weights, data.parent)
        notes = list(start.notes)
        if not data.can_validate:
            notes.append("There is too little speech to hold any out, so nothing stopped it early.")
        fitting = data.sample(-(-self.steps // STEPS_PER_ROUND) * self.replicas)
        validate = data.validate if data.can_validate else None
        course = Course(fitting, data.checkpoint, data.step, validate)
        arrays, schedule = train(job, start.arrays, course)
        kept_step = schedule.best_step if data.can_validate else schedule.step
        facts = {**start.facts, "steps": schedule.step, "kept_step": kept_step}
        if not kept_step:
            facts["kept"] = "the starting model"
            notes.append(
                "Training never raised the held-out SDR, so the model keeps the weights that it "
                "started with. Try more data, more steps or a lower learning_rate."
            )
        return Fit(arrays, facts, notes, without_held_out=arrays, start=start.start)

    def start(
        self, stft: Stft, members: Sequence[str], member_weights: NDArray, parent: Parent | None
    ) -> tuple[Job, Fit]:
        """The job of training, and the model before its first step.

        `member_weights` is (algorithm,). A `parent` with the same members keeps its own.
        """
        if not (parent and parent.stft == stft and self._can_start_from(parent)):
            size, fixed = self.size(stft, len(members), {}), {"trust": member_weights}
            arrays = initial_weights(size, member_weights, self.seed) | fixed
            note = "Trained from scratch: {} is not a fusion of this STFT and size."
            notes = [note.format(parent.name)] if parent else []
            return Job(self, size, stft, fixed), Fit(arrays, notes=notes)
        if list(parent.members) == list(members):
            member_weights = parent.arrays["trust"]
        size = self.size(stft, len(members), parent.arrays)
        fixed = {"trust": member_weights} | fixed_arrays(parent.arrays)
        weights = inherit(parent.arrays, parent.members, members, member_weights)
        arrays = deepened(weights, size, self.seed) | fixed
        facts = {"started_from": parent.name}
        return Job(self, size, stft, fixed), Fit(arrays, facts, start=arrays)

    def predict(self, arrays: Arrays, spectra: Spectra) -> NDArray:
        return fuse(arrays, self.size(spectra.stft, len(spectra.present), arrays), spectra)

    def _can_start_from(self, parent: Parent) -> bool:
        older = parent.stacker
        return isinstance(older, Fusion) and (older.width, older.memory) == (
            self.width,
            self.memory,
        )

    def size(self, stft: Stft, n_members: int, arrays: Arrays) -> Size:
        """A model keeps all the blocks of the one that it starts from, whose `arrays` these are."""
        n_blocks = max(self.blocks, count_blocks(arrays))
        return Size(n_members, grid_of(stft).n_patches, self.width, self.memory, n_blocks)
