"""Everything that can be known of one row: read from a store where it is there, else computed."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dsense.enhancers.alignment import Misalignment
from dsense.enhancers.runner import Runner, Source
from dsense.errors import MemberError
from dsense.masks import PowerRatio, power_ratio
from dsense.model import Model
from dsense.pipeline import Pipeline
from dsense.store.cells import Cells, StoredRow
from dsense.store.layout import CLEAN_WAVEFORM, NOISY_WAVEFORM, ORACLE, Layer
from dsense.synthesis.masking import apply_mask


@dataclass(frozen=True)
class Setup:
    """What all the rows of a job share."""

    pipeline: Pipeline
    model: Model | None = None
    cells: Cells | None = None


class Signals:
    """Also the `Spectra` that stackers see."""

    def __init__(self, setup: Setup, source: Source | None, stored: StoredRow | None) -> None:
        self._setup, self._source, self._stored = setup, source, stored
        self._stft = setup.pipeline.stft
        self._cells: dict[Layer, NDArray] = {}

    def __getitem__(self, layer: Layer) -> NDArray:
        if layer not in self._cells:
            if self._setup.cells and self._stored and layer in self._stored.checksums:
                self._cells[layer] = self._setup.cells.read(self._stored, layer)
            else:
                self._cells[layer] = self._compute(layer)
        return self._cells[layer]

    @cached_property
    def noisy(self) -> NDArray:
        return self._stft.analyse(self[NOISY_WAVEFORM])

    @cached_property
    def masks(self) -> PowerRatio:
        names, found = list(self._setup.pipeline.enhancers), {}
        for name in names:
            with suppress(MemberError):
                found[name] = self[Layer("mask", name)]
        if not found:
            raise MemberError(" ".join(map(str, self.member_failures)))
        absent = np.full_like(next(iter(found.values())), np.nan)
        return PowerRatio(np.stack([found.get(name, absent) for name in names]))

    @property
    def present(self) -> NDArray:
        return ~np.isnan(self.masks[:, 0, 0])

    @property
    def member_failures(self) -> list[MemberError]:
        return list(self._runner.failures.values())

    @property
    def undone(self) -> dict[str, Misalignment]:
        """In the output of each outside member that has run here."""
        return self._runner.undone

    @property
    def oracle(self) -> PowerRatio:
        return PowerRatio(self[ORACLE])

    def masked(self, mask: NDArray) -> NDArray:
        """Map a (frame, frequency) power ratio to the (sample,) that it leaves of the input."""
        return apply_mask(PowerRatio(mask), self.noisy, self._stft, len(self[NOISY_WAVEFORM]))

    def output(self) -> NDArray:
        """(sample,) from the model or, with none, from the only enhancer."""
        pipeline = self._setup.pipeline
        if self._setup.model:
            return self.masked(self[Layer("stacker_mask", pipeline.name)])
        [name] = pipeline.enhancers
        return self[Layer("waveform", name)]

    @cached_property
    def _runner(self) -> Runner:
        source = self._source
        assert source, "a row with no audio must have every cell that is asked of it"
        return Runner(source, self._stft.sample_rate_hz)

    def _compute(self, layer: Layer) -> NDArray:
        pipeline, model, source = self._setup.pipeline, self._setup.model, self._source
        match layer:
            case Layer("noisy_waveform"):
                return self._runner.noisy()
            case Layer("clean_waveform") if source and source.clean:
                return source.clean.read(source.channel, self._stft.sample_rate_hz)
            case Layer("waveform", str(name)):
                return self._runner.enhanced(name, pipeline.enhancers[name])
            case Layer("mask", name):
                return power_ratio(self._stft.analyse(self[Layer("waveform", name)]), self.noisy)
            case Layer("oracle"):
                return power_ratio(self._stft.analyse(self[CLEAN_WAVEFORM]), self.noisy)
            case Layer("stacker_mask") if model:
                return pipeline.stacker.predict(model.arrays, self)
        raise KeyError(layer)
