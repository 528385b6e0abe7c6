"""Figures 1 to 7 of Weiss & Ellis (2006)."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from dsense.evaluation.study import SEEN, UNSEEN, Condition, Study
from dsense.outcome import ORACLE, STACKER
from dsense.report.drawing import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RANGE_DB,
    Drawing,
    finish,
    levels_db,
    new_figure,
    png,
    writable,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NOISES = 10
_INPUT, _OUTPUT = "Input SNR (dB)", "Gain in magnitude SNR (dB)"


def draw_figures(study: Study) -> list[Drawing]:
    noises = " On noise of the types met in training." if study.conditions(novelty=SEEN) else ""
    rates = {"false_accepts": "Noise cells accepted", "false_rejects": "Speech cells rejected"}
    energies = {"noise_added": "Noise energy added", "speech_deleted": "Speech energy deleted"}
    return [
        Drawing(_accuracy(study), "The accuracy of the hard mask at each frequency." + noises),
        Drawing(
            _syntheses(study), "Magnitude SNR over the input's, by mask and synthesis." + noises
        ),
        Drawing(_errors(study, rates), "The hard masks' false accepts and false rejects." + noises),
        Drawing(_errors(study, energies), "The energy in those wrong cells." + noises),
        Drawing(_noises(study), "The stacker by type of noise. Dashed ones are not in training."),
        Drawing(_information(study), "Mutual information with the true mask." + noises),
        Drawing(
            _example(study), f"The start of {study.example.id}, with magnitude SNRs over all of it."
        ),
    ]


def _accuracy(study: Study) -> bytes:
    figure, hz = new_figure(7, 3.4), study.stft.frequencies_hz
    axes = figure.subplots()
    for system, colour in _compared(study.classifier, GREEN).items():
        total = study.total(system, study.main_conditions)
        values = 100 * total.accuracy_by_frequency()
        axes.plot(hz, values, color=colour, label=f"{system}: {values.mean():.1f}%")
    speech = 100 * total.speech_by_frequency()
    commoner = np.maximum(speech, 100 - speech)
    axes.plot(hz, commoner, "--", color=GREY, label=f"the commoner label: {commoner.mean():.1f}%")
    axes.plot(hz, speech, ":", color=GREY, label=f"all speech: {speech.mean():.1f}%")
    _finish(axes, "Frequency (Hz)", "Accuracy (%)")
    return png(figure)


def _syntheses(study: Study) -> bytes:
    masks = [(ORACLE, "hard", GREY), (STACKER, "soft", BLUE), (STACKER, "hard", GREEN)]
    figure = new_figure(7, 4.4)
    axes = figure.subplots()
    for system, kind, colour in [*masks, (study.rival, "soft", ORANGE)][: 3 + bool(study.rival)]:
        for synthesis, style in ("gmm", "-"), ("refiltering", "--"):
            label = f"{system}{f' {kind}' if system == STACKER else ''}, {synthesis}"
            gains = _gains(study, system, study.main_conditions, f"{synthesis}_{kind}_db")
            _curve(axes, gains, color=colour, linestyle=style, label=label)
    _finish(axes, _INPUT, _OUTPUT, ncols=2)
    return png(figure)


def _errors(study: Study, titles: Mapping[str, str]) -> bytes:
    figure = new_figure(7, 3)
    for axes, (measure, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for system, colour in _compared(study.rival, ORANGE).items():
            lines = study.by_snr(system, study.main_conditions)
            _curve(
                axes, {x: 100 * y[measure] for x, y in lines.items()}, color=colour, label=system
            )
        axes.set_ylim(bottom=0)
        _finish(axes, _INPUT, f"{title} (%)")
    return png(figure)


def _noises(study: Study) -> bytes:
    types = sorted({(each.novelty, each.noise_type) for each in study.errors})
    groups = {name or "all": study.conditions(noise_type=name) for _, name in types}
    if len(groups) > _MOST_NOISES:
        groups = {novelty: study.conditions(novelty=novelty) for novelty, _ in types}
    figure = new_figure(7, 4)
    axes = figure.subplots()
    for name, conditions in groups.items():
        gains = _gains(study, STACKER, conditions, "gmm_soft_db")
        gains = gains or _gains(study, STACKER, conditions, "refiltering_soft_db")
        style = "--" if conditions[0].novelty == UNSEEN else "-"
        _curve(axes, gains, linestyle=style, label=writable(name))
    axes.axhline(0, color=GREY, linewidth=0.8)
    _finish(axes, _INPUT, _OUTPUT, ncols=2)
    return png(figure)


def _information(study: Study) -> bytes:
    curves = [(STACKER, "information_bits", BLUE, STACKER)]
    if study.rival:
        curves.append((study.rival, "information_bits", ORANGE, study.rival))
        curves.append((study.rival, "joint_information_bits", GREEN, "both"))
    figure = new_figure(7, 3.2)
    axes = figure.subplots()
    for system, measure, colour, label in curves:
        lines = study.by_snr(system, study.main_conditions)
        _curve(axes, {x: y[measure] for x, y in lines.items()}, color=colour, label=label)
    axes.set_ylim(bottom=0)
    _finish(axes, _INPUT, "Mutual information (bits per cell)")
    return png(figure)


def _example(study: Study) -> bytes:
    """A row for the truth, and one for each system: its mask, and then two spectra."""
    masks, spectra = study.example.masks, study.example.spectra
    figure = new_figure(9, 2 * len(masks))
    grid = figure.subplots(len(masks), 3, sharex=True, sharey=True)
    levels = dict(zip(spectra, levels_db(list(spectra.values())), strict=True))
    seconds = len(masks[ORACLE]) * study.stft.hop_seconds
    placing = {
        "origin": "lower",
        "aspect": "auto",
        "extent": (0, seconds, 0, study.stft.sample_rate_hz / 2_000),
    }
    for row, (system, mask) in zip(grid, masks.items(), strict=True):
        row[0].imshow(mask.T, cmap="Greys", vmin=0, vmax=1, **placing)
        row[0].set_title(f"{system}, mask", fontsize="medium")
        row[0].set_ylabel("kHz")
        own = [title for title in spectra if title.startswith(f"{system},")] or list(spectra)[:2]
        for axes, title in zip(row[1:], own, strict=False):
            axes.imshow(levels[title].T, cmap="magma", vmin=-RANGE_DB, vmax=0, **placing)
            axes.set_title(title, fontsize="medium")
        row[2].set_visible(len(own) > 1)
    grid[-1, 0].set_xlabel("Time (s)")
    return png(figure)


def _compared(other: str, colour: str) -> dict[str, str]:
    return {STACKER: BLUE} | ({other: colour} if other else {})


def _gains(
    study: Study, system: str, conditions: list[Condition], measure: str
) -> dict[int, float]:
    """Empty if the system has no such measure."""
    lines = study.by_snr(system, conditions)
    return {x: y[measure] - y["noisy_db"] for x, y in lines.items() if measure in y}


def _curve(axes: "Axes", points: Mapping[int, float], **style: Any) -> None:
    if points:
        axes.plot(list(points), list(points.values()), marker="o", markersize=3, **style)


def _finish(axes: "Axes", across: str, up: str, ncols: int = 1) -> None:
    finish(axes, across, up)
    axes.legend(frameon=False, fontsize="small", ncols=ncols)
