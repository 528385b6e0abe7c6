"""The runner: samples in, samples and masks out. Every verb enhances audio through this module."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import scipy  # which loads ndimage only at first use
from numpy.typing import NDArray

from dsense.audio.arrays import AudioArray
from dsense.audio.blocks import BLOCK_SECONDS, OVERLAP_SECONDS, join
from dsense.dsp.alignment import Correction
from dsense.errors import DsenseError, MemberError
from dsense.fs.paths import PathLike
from dsense.inference.add_back import AddBack
from dsense.inference.bands import with_wide_members
from dsense.inference.cache import Layer
from dsense.inference.channels import groups_of, linked
from dsense.inference.members import channel_blocks
from dsense.inference.signals import Signals
from dsense.inference.top_band import restore_rate
from dsense.model import Model
from dsense.outcome import STACKER
from dsense.pipeline import Pipeline
from dsense.stackers.fusion.rumble import without_rumble
from dsense.tasks.devices import current_device, device_named, on_device

if TYPE_CHECKING:
    import xarray

_SILENCE_SECONDS = 0.01
_LARGE_BYTES = 31 << 20


@dataclass
class Warnings:
    """The `failures` of members that were left out, and the `corrections` made to the others."""

    failures: list[MemberError] = field(default_factory=list)
    corrections: list[tuple[str, Correction]] = field(default_factory=list)

    def add(self, other: "Warnings") -> None:
        self.failures += other.failures
        self.corrections += other.corrections


@dataclass(frozen=True, repr=False)
class Runner:
    """A model that is ready to run on arrays. It can be pickled, and shared between threads.

    With no `device`, its networks run on the current one.
    """

    model: Model
    device: str | None = None

    def __repr__(self) -> str:
        pipeline = self.model.pipeline
        return f"<dsense model {pipeline.name}, with the members {', '.join(pipeline.enhancers)}>"

    def enhance(
        self,
        samples: NDArray,
        rate_hz: int,
        *,
        purpose: str = "listening",
        max_attenuation_db: float | None = None,
    ) -> NDArray:
        """Remove the noise from one recording. The result is what `dsense enhance` would write.

        Parameters
        ----------
        samples : (sample,) or (sample, channel)
            Floats with a full scale of 1, or 8-, 16- or 32-bit integers. Any length.
        rate_hz
            The sample rate, from 1,000 to 384,000.
        purpose
            "listening", or "asr" to keep as much of the input as suits a speech recogniser.
        max_attenuation_db
            The most that any sound is turned down. By default there is no limit.

        Returns
        -------
        A new array of the same shape and dtype. Integers are rounded, and clipped at full scale.

        Examples
        --------
        >>> import numpy as np, dsense
        >>> hiss = np.random.default_rng(0).normal(0, 0.1, (32_000, 2))
        >>> cleaned = dsense.load("fast").enhance(hiss, 16_000)
        >>> cleaned.shape, bool(cleaned.std() < hiss.std() / 10)
        ((32000, 2), True)
        """
        audio, add_back = AudioArray(samples, rate_hz), AddBack.of(max_attenuation_db, purpose)

        def blocks() -> Iterator[NDArray]:
            for channels in channel_blocks(audio):
                block, warnings = enhance_block(
                    (Signals(self.model, x) for x in channels), add_back
                )
                for error in warnings.failures:
                    raise error
                yield block

        # Once glibc has freed a large array, it keeps smaller ones for reuse. See mallopt(3).
        np.empty(_LARGE_BYTES, np.uint8)
        with on_device(self.device or current_device()):
            return audio.filled_with(join(blocks(), audio.rate_hz))

    def masks(
        self, samples: NDArray, rate_hz: int, *, with_stacker: bool = False
    ) -> "xarray.DataArray":
        """Compute each member's mask for one mono recording, as a mask store would hold it.

        Parameters
        ----------
        samples : (sample,) or (sample, 1)
        rate_hz
            As for `enhance`. The masks are in the model's own STFT, whatever this rate is.
        with_stacker
            Whether to add the model's combined mask, as the last algorithm, "stacker".

        Returns
        -------
        (algorithm, frame, frequency) float32
            Output power over input power, from 0 to 1. `frequency` is in Hz, `time` in seconds.

        Examples
        --------
        >>> import numpy as np, dsense
        >>> masks = dsense.load("fast").masks(np.ones(48_000, np.int16), 48_000)
        >>> dict(masks.sizes)
        {'algorithm': 2, 'frame': 51, 'frequency': 321}
        """
        import xarray  # slow to import

        audio, stft = AudioArray(samples, rate_hz), self.model.pipeline.stft
        if audio.n_channels > 1:
            raise DsenseError(
                f"masks takes mono audio, but the array has {audio.n_channels} channels. "
                f"Pass one channel, such as samples[:, 0]."
            )
        layers = {name: Layer("mask", name) for name in self.model.pipeline.enhancers}
        if with_stacker and self.model.arrays is not None:
            layers[STACKER] = Layer("stacker_mask")
        n_frames = stft.count_frames(-(-audio.n_samples * stft.sample_rate_hz // audio.rate_hz))
        masks = np.zeros((len(layers), n_frames, len(stft.frequencies_hz)), np.float32)
        for [block] in channel_blocks(audio):
            # A later block takes over in the middle of the overlap, away from both blocks' edges.
            signals, index = Signals(self.model, block), block.noisy.index
            skipped = round(OVERLAP_SECONDS / 2 / stft.hop_seconds) if index else 0
            first = round(index * BLOCK_SECONDS / stft.hop_seconds) + skipped
            for target, layer in zip(masks, layers.values(), strict=True):
                with on_device(self.device or current_device()):
                    mask = signals[layer][skipped:]
                target[first : first + len(mask)] = mask
        coordinates = {
            "algorithm": list(layers),
            "time": ("frame", stft.times_seconds(n_frames), {"units": "s"}),
            "frequency": ("frequency", stft.frequencies_hz, {"units": "Hz"}),
        }
        return xarray.DataArray(masks, coordinates, ("algorithm", "frame", "frequency"), "mask")


def load(
    model: PathLike | None = None,
    *,
    enhancer: str | None = None,
    pipeline: PathLike | Pipeline | None = None,
    device: str = "cpu",
) -> Runner:
    """Load a model, to enhance arrays with it.

    `model` is a bundled model's name or a model's folder; by default "fast". In its place, give
    the name of one `enhancer` to run that alone. `pipeline` is the file that declares your own
    enhancers, if the model has any. With the `device` "cuda", networks run on an NVIDIA GPU.
    """
    if (device := device_named(device)) != "cpu":
        from dsense.dsp.onnx_graph import try_device  # slow to import

        with on_device(device):
            try_device()
    return Runner(Model.ready(model, enhancer, pipeline)[0], device)


def enhance_block(channels: Iterable[Signals], add_back: AddBack) -> tuple[NDArray, Warnings]:
    """Map all the channels of one block to float32 (sample, channel), at its own rate."""
    enhanced, noisy, wide, warnings = [], [], [], Warnings()
    for signals in channels:
        enhanced.append(signals.output())
        noisy.append(signals.noisy_waveform)
        members = signals.members
        wide.append(members.wide(signals.model.pipeline.enhancers))
        warnings.add(Warnings([*members.failures.values()], [*members.corrections.items()]))
    stft, source, arrays = signals.stft, signals.block.noisy, signals.model.arrays or {}
    own_hz, originals = source.audio.rate_hz, source.samples().T
    block = np.empty(originals.shape[::-1], np.float32)
    for group in groups_of(enhanced, noisy, stft):
        made, heard, given = ([each[x] for x in group] for each in (enhanced, noisy, originals))
        if len(group) > 1:  # the shared gains apply to what the stacker's own gains did
            filtered = [without_rumble(each, stft.sample_rate_hz, arrays) for each in heard]
            made = linked(made, filtered, stft)
        outputs = restore_rate(made, heard, stft, given, own_hz, arrays)
        rates_hz = stft.sample_rate_hz, own_hz
        outputs = with_wide_members(outputs, [wide[x] for x in group], given, *rates_hz)
        share = add_back.share(made, heard)
        for channel, output, original in zip(group, outputs, given, strict=True):
            mixed = (1 - share) * output + share * original if share else output
            block[:, channel] = _kept_silent(mixed, original, own_hz)
    return block, warnings


def _kept_silent(output: NDArray, original: NDArray, rate_hz: int) -> NDArray:
    """Frames and filters smear sound into the digital silence beside it."""
    is_zero, size = original == 0, 2 * round(_SILENCE_SECONDS * rate_hz / 2) + 1
    if np.count_nonzero(is_zero) < min(size, len(original)):
        return output
    return np.where(scipy.ndimage.grey_opening(is_zero, size=size), 0, output)
