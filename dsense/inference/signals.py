"""Waveforms, spectra and masks of one channel of one block, computed on first use."""

import copy
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dsense.audio.blocks import Block
from dsense.dsp.alignment import Correction, matched_pair
from dsense.dsp.masks import PowerRatio, amplitude_gain, power_ratio
from dsense.dsp.resampling import fix_length
from dsense.errors import AudioError, MemberError
from dsense.inference.bands import within_own_bands
from dsense.inference.cache import CLEAN_WAVEFORM, NOISY_WAVEFORM, ORACLE_MASK, Layer, StoredBlock
from dsense.inference.members import ChannelBlock, Members
from dsense.model import Model
from dsense.stackers.base import Prediction


class Signals:
    """The whole pipeline for one `block`, at the model's rate. Stackers see it as `Spectra`.

    What is `stored` is read and not computed. With no `block`, all that is asked for must follow
    from the stored arrays.
    """

    def __init__(
        self, model: Model, block: ChannelBlock | None = None, stored: StoredBlock | None = None
    ) -> None:
        self.model, self.stft, self._block, self._stored = model, model.pipeline.stft, block, stored
        self._arrays: dict[Layer, NDArray] = {}
        self._left_out = ""
        self.pair_correction = Correction()  # known once the clean speech has been read

    def __getitem__(self, layer: Layer) -> NDArray:
        """Float32 (frame, frequency) for a mask, or (sample,) for a waveform."""
        if layer not in self._arrays:
            stored = self._stored
            self._arrays[layer] = stored[layer] if stored and layer in stored else self._make(layer)
        return self._arrays[layer]

    @property
    def block(self) -> ChannelBlock:
        assert self._block, "a block with no audio must have every array that is asked of it"
        return self._block

    @cached_property
    def members(self) -> Members:
        return Members(self.block, self.stft.sample_rate_hz)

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
        present = np.array([self._works(name) for name in self.model.pipeline.enhancers])
        if len(present) and not present.any():
            raise MemberError(" ".join(map(str, self.members.failures.values())))
        return present

    @property
    def masks(self) -> PowerRatio:
        masks, model = self._of_each_member("mask"), self.model
        if model.arrays is None or len(model.arrays):  # training finds whom to trust in each band
            return PowerRatio(masks)
        members = model.pipeline.enhancers.items()
        rates_hz = [self.members.rate_of(*x) if self._block else x[1].rate_hz for x in members]
        return within_own_bands(masks, self.present, rates_hz, self.stft.sample_rate_hz)

    @property
    def waveforms(self) -> NDArray:
        return self._of_each_member("waveform")

    @property
    def oracle(self) -> PowerRatio:
        return PowerRatio(self[ORACLE_MASK])

    @property
    def origin(self) -> tuple[str, str, str]:
        assert self._stored
        info = self._stored.info
        return info.label, info.columns.get("speaker", ""), info.clean_recording

    @property
    def prediction(self) -> Prediction:
        """The stacker's. It refers to these signals, so keeping it would delay freeing them."""
        return Prediction(self.model.pipeline.stacker, self._predicted, self)

    @cached_property
    def _predicted(self) -> NDArray:
        """Both the stacker's mask and the output come from this one pass."""
        assert self.model.arrays is not None
        return self.model.pipeline.stacker.predict(self.model.arrays, self)

    def output(self) -> NDArray:
        """Float32 (sample,) from the stacker or, if that is not trained, from the only member."""
        model = self.model
        if model.arrays is None:
            [name] = model.pipeline.enhancers
            return self[Layer("waveform", name)]
        spectrum = model.pipeline.synthesis.spectrum(self.prediction, model.speech)
        return self.stft.synthesise(spectrum, len(self.noisy_waveform))

    def outputs_without_each_member(self) -> list[NDArray]:
        """The (sample,) `output` as if each member in turn had failed, if one can be spared."""
        pipeline, outputs = self.model.pipeline, []
        for name in pipeline.enhancers if pipeline.can_spare_a_member else ():
            other = copy.copy(self)
            other._left_out = name
            vars(other).pop("_predicted", None)
            outputs.append(other.output())
        return outputs

    def masked(self, mask: NDArray) -> NDArray:
        """Map a (frame, frequency) power ratio to the (sample,) that it leaves of the input."""
        spectrum = self.noisy * amplitude_gain(PowerRatio(mask))
        return self.stft.synthesise(spectrum, len(self.noisy_waveform))

    def _works(self, member: str) -> bool:
        if member == self._left_out:
            return False
        if self._stored and Layer("mask", member) in self._stored:
            return True
        try:
            self[Layer("waveform", member)]
        except MemberError:
            return False
        return True

    def _of_each_member(self, variable: str) -> NDArray:
        names = self.model.pipeline.enhancers
        working = (name for name, works in zip(names, self.present, strict=True) if works)
        found = {name: self[Layer(variable, name)] for name in working}
        absent = np.full_like(next(iter(found.values())), np.nan)
        return np.stack([found.get(name, absent) for name in names])

    def _clean(self) -> NDArray:
        block, rate_hz, noisy = self.block, self.stft.sample_rate_hz, self.noisy_waveform
        assert block.clean
        clean = Block(block.clean, block.noisy.index).read(block.channel, rate_hz)
        try:
            clean, self.pair_correction = matched_pair(
                noisy, fix_length(clean, len(noisy)), rate_hz
            )
        except AudioError as fault:
            raise AudioError(
                f"{block.noisy.audio}: mismatched with {block.clean}; {fault}. A pair must be the "
                f"same speech, at the same time. Correct or remove it."
            ) from None
        return clean

    def _make(self, layer: Layer) -> NDArray:
        match layer:
            case Layer("noisy_waveform"):
                return self.members.noisy()
            case Layer("clean_waveform"):
                return self._clean()
            case Layer("waveform", str(name)):
                return self.members.enhanced(name, self.model.pipeline.enhancers[name])
            case Layer("mask", name):
                return power_ratio(self.stft.analyse(self[Layer("waveform", name)]), self.noisy)
            case Layer("oracle"):
                return power_ratio(self.stft.analyse(self.clean_waveform), self.noisy)
            case Layer("stacker_mask"):
                return self.prediction.mask
        raise KeyError(layer)
