"""Everything that can be known of one row: read from a store where it is there, else computed."""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import Block
from dsense.audio.pairs import mismatch
from dsense.audio.resampling import fitted
from dsense.enhancers.alignment import Misalignment
from dsense.enhancers.runner import Runner, Source
from dsense.errors import AudioError, MemberError
from dsense.masks import PowerRatio, power_ratio
from dsense.model import Model
from dsense.pipeline import Pipeline
from dsense.speech_prior import Mixture
from dsense.stackers.base import Arrays, Stacker
from dsense.store.cells import Cells, StoredRow
from dsense.store.layout import CLEAN_WAVEFORM, NOISY_WAVEFORM, ORACLE, Layer
from dsense.synthesis.masking import apply_mask


@dataclass(frozen=True)
class Setup:
    """What all the rows of a job share. `speech` stands in for the model's until there is one."""

    pipeline: Pipeline
    model: Model | None = None
    cells: Cells | None = None
    speech: Mixture | None = None


class Signals:
    """Also the `Spectra` that stackers see."""

    def __init__(self, setup: Setup, source: Source | None, stored: StoredRow | None) -> None:
        self._setup, self._source, self._stored = setup, source, stored
        self.stft = setup.pipeline.stft
        self._cells: dict[Layer, NDArray] = {}
        self._left_out = ""

    def __getitem__(self, layer: Layer) -> NDArray:
        if layer not in self._cells:
            if self._setup.cells and self._stored and layer in self._stored.checksums:
                self._cells[layer] = self._setup.cells.read(self._stored, layer)
            else:
                self._cells[layer] = self._compute(layer)
        return self._cells[layer]

    @property
    def noisy_waveform(self) -> NDArray:
        return self[NOISY_WAVEFORM]

    @property
    def clean_waveform(self) -> NDArray:
        return self[CLEAN_WAVEFORM]

    @cached_property
    def noisy(self) -> NDArray:
        return self.stft.analyse(self.noisy_waveform)

    @property
    def present(self) -> NDArray:
        present = np.array([self._works(name) for name in self._setup.pipeline.enhancers])
        if len(present) and not present.any():
            raise MemberError(" ".join(map(str, self.member_failures)))
        return present

    @property
    def masks(self) -> PowerRatio:
        return PowerRatio(self._of_each_member("mask"))

    @property
    def waveforms(self) -> NDArray:
        return self._of_each_member("waveform")

    def without(self, member: str) -> "Signals":
        """As if that member had failed."""
        other = copy.copy(self)
        other._left_out = member
        return other

    @property
    def timings(self) -> dict[str, float]:
        """Seconds for an hour of audio, of each member that has run here."""
        return self._runner.timings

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

    @property
    def origin(self) -> tuple[str, str, str]:
        assert self._stored
        row = self._stored.row
        return row.label, row.columns.get("speaker", ""), row.clean_recording

    def masked(self, mask: NDArray) -> NDArray:
        """Map a (frame, frequency) power ratio to the (sample,) that it leaves of the input."""
        return apply_mask(PowerRatio(mask), self.noisy, self.stft, len(self[NOISY_WAVEFORM]))

    def mask_by(self, stacker: Stacker, arrays: Arrays) -> PowerRatio:
        predicted = stacker.predict(arrays, self)
        return (
            power_ratio(predicted, self.noisy) if stacker.fuses_waveforms else PowerRatio(predicted)
        )

    def stacked(self, arrays: Arrays) -> NDArray:
        """(sample,) from the pipeline's stacker, with what it has learned, and its synthesis."""
        setup = self._setup
        stacker, synthesis = setup.pipeline.stacker, setup.pipeline.reconstruction
        if synthesis:
            speech = setup.model.speech if setup.model else setup.speech
            assert speech
            reliability = stacker.reliability(self.mask_by(stacker, arrays))
            spectrum = self.noisy * synthesis.gain(
                self.noisy, reliability, speech, self.stft.hop_seconds
            )
        elif stacker.fuses_waveforms:
            spectrum = stacker.predict(arrays, self)
        else:
            return self.masked(stacker.predict(arrays, self))
        return self.stft.synthesise(spectrum, len(self.noisy_waveform))

    def output(self) -> NDArray:
        """(sample,) from the model or, with none, from the only enhancer."""
        if self._setup.model:
            return self.stacked(self._setup.model.arrays)
        [name] = self._setup.pipeline.enhancers
        return self[Layer("waveform", name)]

    def _works(self, member: str) -> bool:
        if member == self._left_out:
            return False
        if self._stored and Layer("mask", member) in self._stored.checksums:
            return True
        try:
            self[Layer("waveform", member)]
        except MemberError:
            return False
        return True

    def _of_each_member(self, variable: str) -> NDArray:
        names = self._setup.pipeline.enhancers
        working = (name for name, works in zip(names, self.present, strict=True) if works)
        found = {name: self[Layer(variable, name)] for name in working}
        absent = np.full_like(next(iter(found.values())), np.nan)
        return np.stack([found.get(name, absent) for name in names])

    @cached_property
    def _runner(self) -> Runner:
        source = self._source
        assert source, "a row with no audio must have every cell that is asked of it"
        return Runner(source, self.stft.sample_rate_hz)

    def _clean(self, source: Source, block: Block) -> NDArray:
        rate_hz, noisy = self.stft.sample_rate_hz, self.noisy_waveform
        clean = fitted(block.read(source.channel, rate_hz), len(noisy))
        if fault := mismatch(noisy, clean, rate_hz):
            raise AudioError(
                f"{source.noisy.audio}: mismatched with {block.audio}; {fault}. A pair must be "
                f"the same speech, at the same time and level. Correct or remove it."
            )
        return clean

    def _compute(self, layer: Layer) -> NDArray:
        pipeline, model, source = self._setup.pipeline, self._setup.model, self._source
        match layer:
            case Layer("noisy_waveform"):
                return self._runner.noisy()
            case Layer("clean_waveform") if source and source.clean:
                return self._clean(source, source.clean)
            case Layer("waveform", str(name)):
                return self._runner.enhanced(name, pipeline.enhancers[name])
            case Layer("mask", name):
                return power_ratio(self.stft.analyse(self[Layer("waveform", name)]), self.noisy)
            case Layer("oracle"):
                return power_ratio(self.stft.analyse(self[CLEAN_WAVEFORM]), self.noisy)
            case Layer("stacker_mask") if model:
                return self.mask_by(pipeline.stacker, model.arrays)
        raise KeyError(layer)
