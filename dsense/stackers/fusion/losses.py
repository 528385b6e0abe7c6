"""What training minimises, on PyTorch."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dsense.stackers.fusion.network import top_network
from dsense.stackers.fusion.torch_layers import TorchFusion, TorchLayers, power

_STRETCH_SECONDS = 0.6
_ERROR_EXPONENT, _SPECTRAL_EXPONENT = 0.25, 0.3
_REMOVAL_WEIGHT, _SPECTRAL_WEIGHT, _LOUDNESS_WEIGHT = 2.0, 0.6, 0.1
_BARK_BANDS = 42


class FusionLoss:
    """The sum of four terms, each the same at any level.

    - The waveform's error, which decides SDR.
    - A charge for each stretch in which an audible voice was turned down.
    - The error of compressed magnitudes, which is nearer to what is heard.
    - The error of loudness, after PESQ. `spectral_weight` scales these last two.
    """

    def __init__(self, fusion: TorchFusion, spectral_weight: float, device: str) -> None:
        self._fusion, self._spectral_weight = fusion, spectral_weight
        self._stretch = max(round(_STRETCH_SECONDS / fusion.stft.hop_seconds), 2)
        hz = fusion.stft.frequencies_hz
        barks = np.arcsinh(hz / 600) - np.arcsinh(100 / 600)  # PESQ hears nothing below 100 Hz
        bands = np.floor(barks / barks[-1] * (_BARK_BANDS - 1e-6))[:, None]
        self._barks = torch.tensor(bands == np.unique(bands[bands >= 0]), device=device).float()

    def __call__(self, weights: Mapping[str, Tensor], samples: Tensor, present: Tensor) -> Tensor:
        """The mean over a `Batch` of `samples` and `present`."""
        fusion, stretch = self._fusion, self._stretch
        spectra = fusion.analyse(samples := samples.float())
        spectrum = fusion.fuse(weights, spectra[:, 1:], present)
        output = fusion.synthesise(spectrum)
        clean, noisy = (samples[:, side].view_as(output) for side in (0, 1))
        speech, noise = clean.square().mean(2), (noisy - clean).square().mean(2)
        error = relative_error((output - clean).square().mean(2), speech, noise, stretch)
        removal = removed_share((output * clean).mean(2), speech, noise, stretch)

        ours, theirs, given = power(spectrum), power(spectra[:, 0]), power(spectra[:, 1])
        spectral = _spectral_error(ours, theirs, given, stretch)
        loudness = self._disturbance(ours, theirs, given)
        heard = _SPECTRAL_WEIGHT * spectral + _LOUDNESS_WEIGHT * loudness
        return 30 * (error + _REMOVAL_WEIGHT * removal + self._spectral_weight * heard).mean()

    def _disturbance(self, ours: Tensor, theirs: Tensor, given: Tensor) -> Tensor:
        """Map (clip, frame, frequency) powers to about what PESQ would take off each (clip,).

        This follows the outline of ITU-T P.862, without its alignment and its equalisation.
        """
        ours, theirs, given = (each @ self._barks for each in (ours, theirs, given))
        level = (theirs + 0.01 * given).sum(2, keepdim=True).mean(1, keepdim=True) + 1e-9
        ours, theirs = ours * (3e7 / level), theirs * (3e7 / level)  # the listening level
        loud, meant = (0.26 * (0.5 + each / 4) ** 0.23 for each in (ours, theirs))
        audible = ((loud - meant).abs() - 0.25 * torch.minimum(loud, meant)).relu()
        added = (((ours + 50) / (theirs + 50)).clamp(max=9) ** 1.2 - 1.5).relu()
        both_ways = 14 * (audible.square().mean(2) + 1e-6).sqrt()
        one_way = 21 * (audible * added).mean(2)
        frames = 45 * torch.tanh(torch.stack([both_ways, one_way]) / 45)
        syllables = (_stretches(frames**6, self._stretch // 2) + 1e-6) ** (1 / 3)
        both_ways, one_way = syllables.mean(2).sqrt()
        return 0.1 * both_ways + 0.0309 * one_way


def top_band_loss(weights: Mapping[str, Tensor], examples: Tensor) -> Tensor:
    """The same terms as the fusion's, but for loudness, on (clip, frame, column) examples of 10 ms
    frames: the features, then each band's mixture power, product with the speech, speech power."""
    n_bands, stretch = len(weights["top.output.bias"]), round(_STRETCH_SECONDS / 0.01)
    features, given, shared, speech = examples.split(
        [examples.shape[2] - 3 * n_bands, *[n_bands] * 3], 2
    )
    logits = top_network(TorchLayers(weights), features.transpose(0, 1)[:, :, None])
    gains = logits[:, :, 0].transpose(0, 1).sigmoid()
    errors, noise = ((g * g * given - 2 * g * shared + speech).relu().sum(2) for g in (gains, 1))
    voice = speech.sum(2) + 1e-5  # what is 50 dB under the whole voice hardly matters
    error = relative_error(errors, voice, noise, stretch)
    removal = removed_share(voice - (speech * (1 - gains)).sum(2), voice, noise, stretch)
    spectral = _spectral_error(1e3 * gains * gains * given, 1e3 * speech, 1e3 * given, stretch)
    return 30 * (error + _REMOVAL_WEIGHT * removal + _SPECTRAL_WEIGHT * spectral).mean()


def relative_error(error: Tensor, speech: Tensor, noise: Tensor, stretch: int) -> Tensor:
    """Map (clip, frame) powers to (clip,): the error relative to the whole clip, and relative to
    each `stretch` of frames, so that a quiet talker counts as much as a loud one.

    A small power of the ratio stands where decibels usually do. With decibels, clips that are
    almost clean swamp the gradient; with the plain ratio, they would not count at all.
    """
    whole = error.mean(1) / (speech.mean(1) + 0.02 * noise.mean(1) + 1e-9)
    local = _stretches(error, stretch) / _stretches(speech + 0.2 * noise + _floor(speech), stretch)
    whole, local = ((each + 1e-4) ** _ERROR_EXPONENT for each in (whole, local))
    return 0.65 * whole + 0.35 * local.mean(1)


def removed_share(kept: Tensor, speech: Tensor, noise: Tensor, stretch: int) -> Tensor:
    """(clip,) mean square of the share of each stretch's speech that is lost, where it is audible.

    `kept` is the (clip, frame) product of the output and the speech. The square makes the network
    keep a sound that may be a voice, and costs little where it is only a little too quiet.
    """
    lost, voice, rest = (_stretches(x, stretch) for x in (speech - kept, speech, noise))
    voice = voice + _floor(speech)
    return ((lost / voice).clamp(0, 1).square() * (voice / (voice + rest)).square()).mean(1)


def _spectral_error(ours: Tensor, theirs: Tensor, given: Tensor, stretch: int) -> Tensor:
    """The `relative_error` of compressed magnitudes, from (clip, frame, frequency) powers."""
    ours, theirs, given = (
        torch.exp(_SPECTRAL_EXPONENT / 2 * torch.log(x + 1e-5)) for x in (ours, theirs, given)
    )
    error, speech, noise = (x.square().mean(2) for x in (ours - theirs, theirs, given - theirs))
    return relative_error(error, speech, noise, stretch)


def _floor(speech: Tensor) -> Tensor:
    return 1e-5 * speech.mean(1, keepdim=True) + 1e-9


def _stretches(values: Tensor, size: int) -> Tensor:
    """Means over half-overlapping runs of the last axis."""
    return functional.avg_pool1d(values, size, max(size // 2, 1), ceil_mode=True)
