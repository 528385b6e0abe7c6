"""The fusion on PyTorch: its layers, its loss, and one replica's steps of gradient descent.

Weights and the optimisers' state come and go as plain arrays, so any worker can take the next run.
"""

from collections.abc import Iterator, Mapping, Sequence

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dsense.dsp.stft import Stft
from dsense.stackers.base import Arrays
from dsense.stackers.fusion.clips import Batch
from dsense.stackers.fusion.features import BANDS_PER_PATCH, complex_gain, grid_of
from dsense.stackers.fusion.network import KERNEL_BANDS, KERNEL_FRAMES, MARGIN_BANDS, Size, network

_ADAM_RATE = 0.3  # of Muon's
_NOT_HIDDEN = ("bands", "output.weight")  # Muon is for the matrices between
_ERROR_EXPONENT = 0.25
_SPECTRAL_EXPONENT = 0.3


def descend(
    state: Arrays,
    batches: Iterator[Batch],
    rates: Sequence[float],
    size: Size,
    stft: Stft,
    spectral_weight: float,
) -> dict[str, NDArray]:
    """Take a step at each rate. In a state, "weight/slot" names what an optimiser remembers."""
    torch.set_num_threads(1)  # Dask has the other cores
    weights = {
        name: torch.tensor(array, requires_grad=True)
        for name, array in state.items()
        if "/" not in name
    }
    hidden = {name for name, each in weights.items() if each.ndim == 2 and name not in _NOT_HIDDEN}
    muon = torch.optim.Muon([weights[name] for name in sorted(hidden)], weight_decay=0.02)
    others = [each for name, each in weights.items() if name not in hidden]
    adam = torch.optim.Adam(others, betas=(0.9, 0.98), fused=True)
    slots = {name: (muon if name in hidden else adam).state[w] for name, w in weights.items()}
    for name, _, slot in (key.partition("/") for key in state if "/" in key):
        slots[name][slot] = torch.tensor(state[f"{name}/{slot}"])

    layers = TorchLayers(weights)
    for rate, batch in zip(rates, batches, strict=False):
        muon.param_groups[0]["lr"], adam.param_groups[0]["lr"] = rate, _ADAM_RATE * rate
        loss(estimate(layers, batch, size, stft), batch, stft, spectral_weight).backward()
        is_sound = torch.nn.utils.clip_grad_norm_(weights.values(), 5.0).isfinite()
        for optimiser in (muon, adam):
            if is_sound:
                optimiser.step()
            optimiser.zero_grad()
    remembered = {f"{name}/{slot}": v for name, its in slots.items() for slot, v in its.items()}
    return {name: each.detach().numpy() for name, each in (weights | remembered).items()}


def estimate(layers: "TorchLayers", batch: Batch, size: Size, stft: Stft) -> Tensor:
    """(clip, frame, frequency) complex."""
    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    features = torch.from_numpy(batch.features).to(
        torch.bfloat16 if has_bfloat16 else torch.float32, memory_format=torch.channels_last
    )
    with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16):
        outputs = network(layers, features, size)
    band_of_bin = torch.from_numpy(grid_of(stft).band_of_bin)
    outputs = outputs.gather(-1, band_of_bin.expand(*outputs.shape[:-1], -1))
    ratios = torch.from_numpy(batch.ratios).movedim(0, 2)
    return torch.from_numpy(batch.noisy) * torch.complex(*complex_gain(outputs, ratios))


def loss(spectrum: Tensor, batch: Batch, stft: Stft, spectral_weight: float) -> Tensor:
    """The waveform's error, which decides SDR, plus that of compressed magnitudes, which is
    nearer to what is heard. Each is relative to its own clip.

    A small power of each stands where decibels usually do. With decibels, clips that are almost
    clean swamp the gradient; with plain power, they would not count at all.
    """
    clean = torch.from_numpy(batch.clean_samples)
    error = (_synthesise(spectrum, stft) - clean).square().mean(1)
    # Blocks have unit power, so a clip with no speech is held to 20 dB below its block.
    error = error / (clean.square().mean(1) + 0.01)
    ours, theirs = (_compressed(each) for each in (spectrum, torch.from_numpy(batch.clean)))
    spectral = (ours - theirs).square().mean((1, 2)) / (theirs.square().mean((1, 2)) + 0.05)
    error, spectral = (error + 1e-4) ** _ERROR_EXPONENT, (spectral + 1e-3) ** _ERROR_EXPONENT
    return 30 * (error + spectral_weight * spectral).mean()


def _compressed(spectrum: Tensor) -> Tensor:
    real, imaginary = torch.view_as_real(spectrum).unbind(-1)
    return torch.exp(_SPECTRAL_EXPONENT / 2 * torch.log(real * real + imaginary * imaginary + 1e-5))


def _synthesise(spectrum: Tensor, stft: Stft) -> Tensor:
    """`Stft.synthesise` for (clip, frame, frequency) of a whole number of hops."""
    taper = torch.from_numpy(stft.synthesis_taper).float()
    pieces = torch.fft.irfft(spectrum, stft.frame_samples).unflatten(-1, taper.shape) * taper
    overlap, n_hops = len(taper), spectrum.shape[1] - len(taper) + 1
    hops = [pieces[:, overlap - 1 - shift :, shift][:, :n_hops] for shift in range(overlap)]
    return torch.stack(hops).sum(0).flatten(1)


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
        states, *_ = torch.lstm(sequences, (start, start), weights, True, 1, 0.0, True, True, False)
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
