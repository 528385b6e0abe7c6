"""The fusion on PyTorch, for training: what `features` and `onnx_layers` do, on batches."""

from collections.abc import Mapping, Sequence

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dsense.dsp.stft import Stft
from dsense.stackers.fusion.features import (
    BANDS_PER_PATCH,
    LARGEST_RATIO,
    N_SHARED_OUTPUTS,
    POWER_FLOOR,
    grid_of,
)
from dsense.stackers.fusion.network import KERNEL_BANDS, KERNEL_FRAMES, MARGIN_BANDS, Size, network


class TorchFusion:
    """It keeps its constants on `device`, since a CUDA graph cannot copy them there."""

    def __init__(self, size: Size, stft: Stft, member_weights: NDArray, device: str) -> None:
        def constant(array: NDArray) -> Tensor:
            return torch.tensor(array, device=device)

        self.size, self.stft, grid = size, stft, grid_of(stft)
        self._member_weights = constant(member_weights.astype("f4"))
        self._taper = constant(stft.analysis_taper.astype("f4"))
        self._synthesis_taper = constant(stft.synthesis_taper.astype("f4"))
        self._band_of_bin = constant(grid.band_of_bin.astype("i8"))
        self._n_fine, self._advance = grid.n_fine, constant(grid.advance)
        coarse = range(grid.n_fine, grid.n_patches * BANDS_PER_PATCH)
        self._pooling = constant((grid.band_of_bin[grid.n_fine :, None] == coarse).astype("f4"))

    def analyse(self, samples: Tensor) -> Tensor:
        """`Stft.analyse` for (..., sample) of a whole number of hops."""
        frame, hop = self.stft.frame_samples, self.stft.hop_samples
        padded = functional.pad(samples, (frame - hop, frame - hop))
        return torch.fft.rfft(padded.unfold(-1, frame, hop) * self._taper)

    def synthesise(self, spectrum: Tensor) -> Tensor:
        """Map (clip, frame, frequency) to (clip, hop, sample in it)."""
        taper = self._synthesis_taper
        frames = torch.fft.irfft(spectrum, self.stft.frame_samples)
        pieces = (frames.unflatten(-1, taper.shape) * taper).unbind(2)
        overlap, n_hops = len(taper), spectrum.shape[1] - len(taper) + 1
        hops = [each[:, overlap - 1 - shift :][:, :n_hops] for shift, each in enumerate(pieces)]
        return torch.stack(hops).sum(0)

    def fuse(self, weights: Mapping[str, Tensor], spectra: Tensor, present: Tensor) -> Tensor:
        """The (clip, frame, frequency) complex speech.

        Parameters
        ----------
        spectra : (clip, signal, frame, frequency) complex
            The mixture without rumble, the mixture that the members heard, then each member.
        present : (clip, algorithm) bool
        """
        features, ratios = self._describe(spectra, present)
        device = features.device.type
        is_halved = device == "cuda" or torch.cpu.get_capabilities().get("avx512_bf16", False)
        dtype = torch.bfloat16 if is_halved else torch.float32
        with torch.autocast(device, torch.bfloat16, enabled=is_halved):
            features = features.to(dtype, memory_format=torch.channels_last)
            outputs = network(TorchLayers(weights), features, self.size)
        outputs = outputs.gather(-1, self._band_of_bin.expand(*outputs.shape[:-1], -1))
        return spectra[:, 0] * _gain(outputs.unbind(), ratios.movedim(0, 2))

    def _describe(self, spectra: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """`features.describe` for each clip."""
        noisy, heard, members = spectra[:, :1], spectra[:, 1:2], spectra[:, 2:]
        powers, heard_powers = power(noisy), power(heard)
        sounding = (heard_powers.sum(-1, keepdim=True) > 0).float()
        sounding /= sounding.sum(-2, keepdim=True).clamp(min=1)
        level = (powers.mean(-1, keepdim=True) * sounding).sum(-2, keepdim=True) + 1e-20
        products = members * heard.conj()
        divisor = torch.maximum(products.abs() / LARGEST_RATIO, heard_powers + 1e-12 * level)
        ratios = torch.stack([products.real, products.imag], 2) / divisor[:, :, None]
        shares = self._member_weights * present
        shares = (shares / shares.sum(1, keepdim=True))[..., None, None, None]
        stand_in = (shares * ratios).sum(1, keepdim=True)
        ratios = torch.where(present[..., None, None, None], ratios, stand_in)

        powers = powers / level
        pooled = self._pooled(powers) + POWER_FLOOR
        logs = pooled.log()
        parts = self._pooled(ratios * powers[:, None]) / pooled[:, None]
        average = (shares * parts).sum(1).square().sum(1, keepdim=True)
        parts = parts * (parts.square().sum(2, keepdim=True).sqrt() + 1e-3).rsqrt()

        phase = noisy[..., : self._n_fine] / noisy[..., : self._n_fine].abs().clamp(min=1e-15)
        in_time = phase[:, :, 1:] * phase[:, :, :-1].conj() * self._advance
        in_frequency = -phase[..., 1:] * phase[..., :-1].conj()
        n_coarse = self._pooling.shape[1]
        features = [
            logs / 4 + 1,
            (logs - (logs * sounding).sum(-2, keepdim=True)) / 4,
            pooled**0.15,
            (average * pooled + POWER_FLOOR) ** 0.15,
            *(functional.pad(x, (0, n_coarse, 1, 0)) for x in (in_time.real, in_time.imag)),
            *(functional.pad(x, (1, n_coarse)) for x in (in_frequency.real, in_frequency.imag)),
            parts.flatten(1, 2),
        ]
        return torch.cat(features, 1), ratios

    def _pooled(self, values: Tensor) -> Tensor:
        fine, coarse = values[..., : self._n_fine], values[..., self._n_fine :]
        return torch.cat([fine, coarse @ self._pooling], -1)


def _gain(outputs: Sequence[Tensor], ratios: Tensor) -> Tensor:
    """The complex gain of `features.fused`. `ratios` is (algorithm, part, ..., frequency)."""
    stretch, turn, mixture = outputs[:3]
    along, across, freedom = mixture, torch.zeros_like(mixture), 1 - mixture
    for weight, (real, imaginary) in zip(outputs[N_SHARED_OUTPUTS:], ratios, strict=True):
        along, across = along + weight * real, across + weight * imaginary
    stretch, turn = 1 + freedom * stretch, freedom * turn
    return torch.complex(along * stretch - across * turn, along * turn + across * stretch)


def power(spectrum: Tensor) -> Tensor:
    real, imaginary = torch.view_as_real(spectrum).unbind(-1)
    return real * real + imaginary * imaginary


class TorchLayers:
    """`Layers` on tensors of (frame, example, item, channel)."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = weights

    def patches(self, name: str, features: Tensor) -> Tensor:
        flat = self.weights[f"{name}.weight"]
        patches = functional.conv2d(
            features,
            flat.view(len(flat), -1, KERNEL_FRAMES, KERNEL_BANDS),
            self.weights[f"{name}.bias"],
            stride=(1, BANDS_PER_PATCH),
            padding=(KERNEL_FRAMES // 2, MARGIN_BANDS),
        )
        return _channels_last(patches)

    def bands(self, name: str, patches: Tensor, skip_name: str, features: Tensor) -> Tensor:
        context = self.regroup(self.dense(name, patches), features.shape[-1])
        return context + self.dense(skip_name, _channels_last(features))

    def dense(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def norm(self, name: str, x: Tensor) -> Tensor:
        scale, shift = self.weights[f"{name}.scale"], self.weights[f"{name}.shift"]
        return functional.layer_norm(x, scale.shape, scale, shift)

    def lstm(self, name: str, x: Tensor) -> Tensor:
        weights = [
            self.weights[f"{name}.{way}.{source}.{part}"]
            for way in ("forward", "backward")
            for part in ("weight", "bias")
            for source in ("input", "state")
        ]
        sequences = x.flatten(1, 2)
        start = sequences.new_zeros(2, sequences.shape[1], weights[1].shape[1])
        # With biases, one layer, no dropout, for training, bidirectional, and time first.
        with torch.autocast("cuda", enabled=False):  # cuDNN would use float16, which underflows
            states, *_ = torch.lstm(sequences, (start,) * 2, weights, True, 1, 0, True, True, False)
        return states.unflatten(1, x.shape[1:3])

    def silu(self, x: Tensor) -> Tensor:
        return functional.silu(x)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return x + y

    def join(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.cat([x.to(y.dtype), y], dim=-1)

    def regroup(self, x: Tensor, n_items: int) -> Tensor:
        return x.reshape(*x.shape[:2], n_items, -1)

    def outputs(self, name: str, bands: Tensor) -> Tensor:
        x = self.dense(name, bands).permute(3, 1, 0, 2)
        x = x.to(torch.float32, memory_format=torch.contiguous_format)
        corrections, logits = x.split([2, len(x) - 2])
        return torch.cat([corrections.tanh(), logits.softmax(0)])


def _channels_last(x: Tensor) -> Tensor:
    """From (example, channel, frame, item)."""
    return x.permute(2, 0, 3, 1).contiguous()
