"""The settings of an ONNX member that say what its graph cannot."""

from typing import Annotated, Literal

from pydantic import Field

from dsense.settings import ANY_CASE, Settings

Signal = Literal["waveform", "spectrum", "magnitude"]
Window = Literal["hann", "root-hann", "hamming", "sine", "vorbis", "none"]


class Wiring(Settings):
    """How to call the graph. dsense works out each setting that is left out, or asks for it.

    `states` maps an input to the output that feeds it. `call_length` fixes a free time axis.
    """

    input: str | None = None
    output: str | None = None
    states: dict[str, str] = Field(default_factory=dict)
    takes: Annotated[Signal | None, ANY_CASE] = None
    returns: Annotated[Literal["signal", "mask"] | None, ANY_CASE] = None
    call_length: int | None = Field(default=None, ge=1)


class Framing(Settings):
    """The STFT for a graph of spectra. By default, windows fill the FFT and half overlap."""

    window: Annotated[Window, ANY_CASE] = "hann"
    window_samples: int | None = Field(default=None, ge=16)
    hop_samples: int | None = Field(default=None, ge=8)

    def sizes(self, frame_samples: int) -> tuple[int, int]:
        """Return the samples in a window and in a hop, for an FFT of this size."""
        window_samples = self.window_samples or frame_samples
        return window_samples, self.hop_samples or window_samples // 2
