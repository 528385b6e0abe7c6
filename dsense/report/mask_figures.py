"""Figures of masks: figures 1 to 7 of Weiss & Ellis (2006), and the plot of `inspect`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.stft import Stft
from dsense.evaluation.mask_study import SEEN, UNSEEN, Study
from dsense.outcome import ORACLE, STACKER
from dsense.report.drawing import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RANGE_DB,
    Drawing,
    image_bytes,
    label_axes,
    levels_db,
    new_figure,
    safe_label,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NOISES = 10
PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_AS_MASK = {"cmap": "Greys", "vmin": 0, "vmax": 1}
_IN_DB = {"cmap": "magma", "vmin": -RANGE_DB, "vmax": 0}
_INPUT, _OUTPUT = "Input SNR (dB)", "Gain in magnitude SNR (dB)"


def draw_figures(study: Study) -> list[Drawing]:
    """Draw the seven figures of the paper."""
    has_seen = study.conditions(novelty=SEEN)
    scope = " Only noise types seen in training are counted." if has_seen else ""
    rates = {"false_accepts": "Noise bins accepted", "false_rejects": "Speech bins rejected"}
    energies = {"noise_added": "Noise energy added", "speech_deleted": "Speech energy deleted"}
    example = f"The start of {study.example.id}. The magnitude SNRs are for its whole length."
    return [
        Drawing(_accuracy(study), "The accuracy of the hard mask at each frequency." + scope),
        Drawing(_syntheses(study), "The gain in magnitude SNR, by mask and synthesis." + scope),
        Drawing(_errors(study, rates), "False accepts and false rejects of the hard mask." + scope),
        Drawing(_errors(study, energies), "The energy in the wrongly labelled bins." + scope),
        Drawing(_noises(study), "The gain by noise type. Dashed lines are types not in training."),
        Drawing(_information(study), "Mutual information with the true mask." + scope),
        Drawing(_example(study), example),
    ]


def _accuracy(study: Study) -> bytes:
    figure, hz = new_figure(7, 3.4), study.stft.frequencies_hz
    axes = figure.subplots()
    for system, colour in _compared(study.classifier, GREEN).items():
        total = study.total(system, study.main_conditions)
        values = 100 * total.accuracy_by_frequency()
        axes.plot(hz, values, color=colour, label=f"{system}: {values.mean():.1f}%")
    speech = 100 * total.speech_by_frequency()
    majority = np.maximum(speech, 100 - speech)
    axes.plot(hz, majority, "--", color=GREY, label=f"majority label: {majority.mean():.1f}%")
    axes.plot(hz, speech, ":", color=GREY, label=f"all speech: {speech.mean():.1f}%")
    _finish(axes, "Frequency (Hz)", "Accuracy (%)")
    return image_bytes(figure)


def _syntheses(study: Study) -> bytes:
    masks = [(ORACLE, "hard", GREY), (STACKER, "soft", BLUE), (STACKER, "hard", GREEN)]
    masks += [(study.rival, "soft", ORANGE)] if study.rival else []
    figure = new_figure(7, 4.4)
    axes = figure.subplots()
    for system, kind, colour in masks:
        for synthesis, style in ("gmm", "-"), ("refiltering", "--"):
            label = f"{system}{f' {kind}' if system == STACKER else ''}, {synthesis}"
            gains = study.gains_by_snr(system, study.main_conditions, f"{synthesis}_{kind}_db")
            _curve(axes, gains, color=colour, linestyle=style, label=label)
    _finish(axes, _INPUT, _OUTPUT, ncols=2)
    return image_bytes(figure)


def _errors(study: Study, titles: Mapping[str, str]) -> bytes:
    figure = new_figure(7, 3)
    for axes, (measure, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for system, colour in _compared(study.rival, ORANGE).items():
            means = study.by_snr(system, study.main_conditions, measure)
            _curve(axes, {x: 100 * y for x, y in means.items()}, color=colour, label=system)
        axes.set_ylim(bottom=0)
        _finish(axes, _INPUT, f"{title} (%)")
    return image_bytes(figure)


def _noises(study: Study) -> bytes:
    types = sorted({(each.novelty, each.noise_type) for each in study.errors})
    groups = {name or "all": study.conditions(noise_type=name) for _, name in types}
    if len(groups) > _MOST_NOISES:
        groups = {novelty: study.conditions(novelty=novelty) for novelty, _ in types}
    figure = new_figure(7, 4)
    axes = figure.subplots()
    for name, conditions in groups.items():
        gains = study.gains_by_snr(STACKER, conditions, "gmm_soft_db")
        gains = gains or study.gains_by_snr(STACKER, conditions, "refiltering_soft_db")
        style = "--" if conditions[0].novelty == UNSEEN else "-"
        _curve(axes, gains, linestyle=style, label=safe_label(name))
    axes.axhline(0, color=GREY, linewidth=0.8)
    _finish(axes, _INPUT, _OUTPUT, ncols=2)
    return image_bytes(figure)


def _information(study: Study) -> bytes:
    curves = [(STACKER, "information_bits", BLUE, STACKER)]
    if study.rival:
        curves.append((study.rival, "information_bits", ORANGE, study.rival))
        curves.append((study.rival, "joint_information_bits", GREEN, "both"))
    figure = new_figure(7, 3.2)
    axes = figure.subplots()
    for system, measure, colour, label in curves:
        means = study.by_snr(system, study.main_conditions, measure)
        _curve(axes, means, color=colour, label=label)
    axes.set_ylim(bottom=0)
    _finish(axes, _INPUT, "Mutual information (bits per bin)")
    return image_bytes(figure)


def _example(study: Study) -> bytes:
    """A row for the truth, and one for each system: its mask, and then two spectra."""
    masks, spectra = study.example.masks, study.example.spectra
    figure = new_figure(9, 2 * len(masks))
    grid = figure.subplots(len(masks), 3, sharex=True, sharey=True)
    levels = dict(zip(spectra, levels_db(list(spectra.values())), strict=True))
    for row, (system, mask) in zip(grid, masks.items(), strict=True):
        _show(row[0], f"{system}, mask", mask, study.stft, _AS_MASK)
        row[0].set_ylabel("kHz")
        own = [title for title in spectra if title.startswith(f"{system},")] or list(spectra)[:2]
        for axes, title in zip(row[1:], own, strict=False):
            _show(axes, title, levels[title], study.stft, _IN_DB)
        row[2].set_visible(len(own) > 1)
    grid[-1, 0].set_xlabel("Time (s)")
    return image_bytes(figure)


def _show(axes: "Axes", title: str, values: NDArray, stft: Stft, colours: Mapping) -> None:
    """Show (frame, frequency) `values`, with seconds across and kHz up."""
    extent = (0, len(values) * stft.hop_seconds, 0, stft.sample_rate_hz / 2_000)
    axes.imshow(values.T, origin="lower", aspect="auto", extent=extent, **colours)
    axes.set_title(title, fontsize="medium")


def _compared(other: str, colour: str) -> dict[str, str]:
    return {STACKER: BLUE} | ({other: colour} if other else {})


def _curve(axes: "Axes", points: Mapping[int, float], **style: Any) -> None:
    if points:
        axes.plot(list(points), list(points.values()), marker="o", markersize=3, **style)


def _finish(axes: "Axes", across: str, up: str, ncols: int = 1) -> None:
    label_axes(axes, across, up)
    axes.legend(frameon=False, fontsize="small", ncols=ncols)


def draw_masks(
    label: str, masks: Mapping[str, NDArray], noisy: NDArray | None, stft: Stft, suffix: str
) -> bytes:
    """Draw the spectrogram of (sample,) `noisy`, then each (frame, frequency) power-ratio mask."""
    panels = [(title, mask, _AS_MASK) for title, mask in masks.items()]
    if noisy is not None:
        [levels] = levels_db([stft.analyse(noisy)])
        panels.insert(0, (f"input ({RANGE_DB} dB range)", levels, _IN_DB))
    n_columns = min(len(panels), 2)
    n_rows = -(-len(panels) // n_columns)
    figure = new_figure(1 + 5 * n_columns, 0.8 + 2 * n_rows)
    grid = figure.subplots(n_rows, n_columns, sharex=True, sharey=True, squeeze=False)
    for axes, (title, values, colours) in zip(grid.flat, panels, strict=False):
        _show(axes, safe_label(title), values, stft, colours)
    for axes in np.ravel(grid)[len(panels) :]:
        axes.set_axis_off()
    [mask_image] = grid.flat[len(panels) - 1].images
    figure.colorbar(mask_image, ax=grid, label="Share of the power kept", shrink=0.6, pad=0.02)
    figure.suptitle(safe_label(label))
    figure.supxlabel("Time (s)", fontsize="medium")
    figure.supylabel("Frequency (kHz)", fontsize="medium")
    return image_bytes(figure, suffix.lower().removeprefix("."))
