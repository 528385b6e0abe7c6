"""An enhancer that is a user's own network, in an ONNX file.

onnx is slow to import, so the modules that need it are imported at first use.
"""

import functools
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray
from pydantic import Field

from dsense.dsp.alignment import has_bursts
from dsense.dsp.levels import gain_to_level
from dsense.enhancers.function import Hosted
from dsense.enhancers.onnx_member.settings import Framing, Wiring
from dsense.enhancers.outside import calibration_speech
from dsense.errors import DsenseError, MemberError
from dsense.fs.content import file_digest
from dsense.tasks.devices import current_device, on_device

_LONGEST_USUAL_FFT = 640  # at 16 kHz; a longer one suggests a higher rate
_METADATA_KEYS = {
    "sample_rate": "sample_rate_hz",
    "hop_length": "hop_samples",
    "window_length": "window_samples",
    "window_type": "window",
}
_WINDOW_NAMES = {"hann_sqrt": "root-hann", "sqrt_hann": "root-hann"}
_GTCRN_STATES = {"conv_cache", "tra_cache", "inter_cache"}


class Onnx(Hosted, Wiring, Framing):
    """Runs the network in the file `onnx` on waveforms, spectra or magnitudes."""

    onnx: str = Field(min_length=1)
    _given: frozenset[str] = frozenset()  # the settings that the user made

    def located(self, folder: Path) -> Self:
        """Also take the defaults that the file itself gives."""
        from dsense.enhancers.onnx_member.reading import read_graph

        member = super().located(folder)
        member._given = frozenset(self.model_fields_set)
        with suppress(DsenseError):  # `check` reports it
            model = read_graph(member._path)
            is_gtcrn = {each.name for each in model.graph.input} > _GTCRN_STATES
            found = ({"window": "root-hann"} if is_gtcrn else {}) | _stated_in(model)
            settings = self.parse(found | self.model_dump(exclude_unset=True), self.onnx)
            return member.model_copy(update=settings.model_dump(include=set(found)))
        return member

    def check(self) -> None:
        """Refuse a graph that cannot be driven, and say which settings had to be assumed."""
        try:
            with on_device("cpu"):  # only the workers need to have a GPU
                assumed = self._tried()
        except MemberError as error:
            raise DsenseError(f"{self._path}: {str(error).rstrip('.')}.") from None
        if assumed:
            _say_once(
                f"{self._path}: the graph does not show how its input is made, so dsense assumes "
                f"{_as_toml(assumed)}. Wrong values give worse audio. Compare them with the "
                f"network's training code, and set them in the pipeline file to hide this message."
            )

    def fingerprints(self) -> list[object]:
        from dsense.enhancers.onnx_member.reading import data_files, read_graph

        with suppress(MemberError, OSError):  # `check` reports these
            files = [self._path, *data_files(read_graph(self._path), self._path)]
            return [file_digest(each) for each in files]
        return []

    def arguments(self) -> Iterator[tuple[str, str]]:
        return iter(())

    def entry(self) -> tuple[str, Path]:
        # The host imports from its directory first, so that must not be the model's folder.
        return f"{__name__}.driving:enhance", Path(__file__).parents[3]

    def failure(self, cause: str, traceback: str) -> MemberError:
        kind, _, message = cause.partition(": ")
        is_ours = kind == MemberError.__name__
        return MemberError(message if is_ours else f"it failed with {' '.join(cause.split())}")

    def call(self, samples: NDArray) -> tuple[NDArray, int]:
        wiring, framing = (self.model_dump(include=set(x.model_fields)) for x in (Wiring, Framing))
        options: dict[str, Any] = {"path": str(self._path), "wiring": wiring, "framing": framing}
        return self.ask(samples, options | {"device": current_device()}), self.rate_hz

    @property
    def _path(self) -> Path:
        return (self.directory / self.onnx).absolute()

    def _tried(self) -> dict[str, Any]:
        """Run the network on a test sentence, and return the settings that were assumed."""
        from dsense.enhancers.onnx_member.layout import layout_of
        from dsense.enhancers.onnx_member.reading import data_files, read_graph

        data_files(model := read_graph(self._path), self._path)
        layout = layout_of(model, self)
        assumed = self._assumed(layout.frame_samples, _stated_in(model))
        if layout.takes == "magnitude" and not self.takes:  # powers have the same shape
            assumed["takes"] = layout.takes
        speech = calibration_speech(self.rate_hz)
        speech = speech * gain_to_level(speech, self.level_dbfs)
        self.call(speech)  # so that the graph's own faults are not blamed on the sentence
        if not has_bursts(self.measured(speech)[0], self.rate_hz):
            raise MemberError(
                "on a test sentence, its output is not speech. Check that the network takes a "
                "waveform, or a plain spectrum with all its bins, and returns the same or a mask."
            )
        return assumed

    def _assumed(self, frame_samples: int, stated: dict[str, str]) -> dict[str, Any]:
        """The settings that neither the user nor the file gives. Refuse those that cannot be."""
        used: dict[str, Any] = {"sample_rate_hz": self.rate_hz}
        if frame_samples:
            size, hop = self.sizes(frame_samples)
            used |= {"window": self.window, "window_samples": size, "hop_samples": hop}
            if size > frame_samples or hop > size - (self.window != "none") * size // 4:
                raise MemberError(
                    f"its FFT has {frame_samples} points. window_samples ({size}) must fit in "
                    f"that, and hop_samples ({hop}) must let the windows overlap by a quarter."
                )
        elif useless := sorted(self._given & Framing.model_fields.keys()):
            raise MemberError(f"it takes a waveform, so {useless[0]} has no effect. Remove it.")
        assumed = {key: value for key, value in used.items() if key not in self._given}
        unmet = {
            x: stated[x]
            for x in used
            if x in assumed and stated.get(x, "") not in ("", str(used[x]))
        }
        if unmet:
            raise MemberError(
                f"dsense cannot follow its metadata, which gives {_as_toml(unmet)}. Set each of "
                f"these in the pipeline file."
            )
        # A window nearly always fills the FFT, so that is not worth a message.
        assumed = {x: assumed[x] for x in assumed if x not in (*stated, "window_samples")}
        if "sample_rate_hz" in assumed and frame_samples > _LONGEST_USUAL_FFT:
            raise MemberError(
                f"its FFT of {frame_samples} points suggests a higher rate than the default of "
                f"16 kHz. Set sample_rate_hz to the rate that it was trained at."
            )
        return assumed


def _stated_in(model: Any) -> dict[str, str]:
    """The settings that the model's metadata gives."""
    known = (each for each in model.metadata_props if each.key in _METADATA_KEYS)
    return {_METADATA_KEYS[x.key]: _WINDOW_NAMES.get(x.value, x.value.lower()) for x in known}


def _as_toml(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key} = {value!r}".replace("'", '"') for key, value in settings.items())


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("dsense").warning(message)
