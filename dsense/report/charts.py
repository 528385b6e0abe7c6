"""The report's plots of scores and of members."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dsense.evaluation.findings import Findings
from dsense.evaluation.reliance import Reliance
from dsense.evaluation.scoreboard import ScoreTable
from dsense.outcome import NOISY
from dsense.report.drawing import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    Drawing,
    image_bytes,
    label_axes,
    new_figure,
    safe_label,
)
from dsense.stats.groups import Group

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_GROUPS, _MOST_SYSTEMS = 30, 40
_COLOURS = (BLUE, ORANGE, GREEN, "#9467bd", "#c44e52", "#8c6d31", "#d67bb8", "#1aa6b7")
_BANDS = 20
_LEGEND_LETTERS = 56  # on one line, counting 8 for each marker
_WIDTH_INCHES = 5  # the text is readable on a phone, and two plots fit side by side on a desktop
_RED = "#b3261e"

Groups = Sequence[tuple[Group, ScoreTable]]


def box_plot(findings: Findings) -> Drawing:
    """Draw a box plot of the scores of each system."""
    column, board = findings.board.columns[findings.main_column], findings.board
    values = {x: list(board.by_recording(findings.main_column, x).values()) for x in board.systems}
    shown = dict([each for each in values.items() if each[1]][:_MOST_SYSTEMS])
    figure = new_figure(_WIDTH_INCHES, 0.9 + 0.3 * len(shown))
    axes = figure.subplots()
    boxes = axes.boxplot(
        [column.scale * np.array(each) for each in shown.values()],
        orientation="horizontal",
        whis=(5, 95),
        widths=0.6,
        showfliers=False,
        patch_artist=True,
        medianprops={"color": "black"},
    )
    for system, box in zip(shown, boxes["boxes"], strict=True):
        box.set_facecolor(BLUE if system == findings.judged else "#d5dbe0")
    axes.set_yticks(range(1, len(shown) + 1), list(map(safe_label, shown)))
    axes.invert_yaxis()
    label_axes(axes, column.heading, "")
    caption = "Scores of single recordings: the median, quartiles, and 5th and 95th percentiles."
    return Drawing(image_bytes(figure), caption)


def scatter(findings: Findings, key: str) -> Drawing:
    """Plot each recording's score after enhancement against its score before."""
    column, worse = findings.board.columns[key], {each.id for each in findings.worse[key]}
    before, after = (findings.board.by_recording(key, x) for x in (NOISY, findings.judged))
    points = column.scale * np.array([[*before.values()], [*after.values()]])
    is_worse = np.array([id in worse for id in after])
    axes = (figure := new_figure(_WIDTH_INCHES, 3.4)).subplots()
    axes.plot(*points[:, ~is_worse], "o", color=BLUE, markersize=4, alpha=0.6, markeredgewidth=0)
    axes.plot(*points[:, is_worse], "x", color=_RED, markersize=5)
    axes.axline((points.min(), points.min()), slope=1, color=GREY, linewidth=0.8)
    label_axes(axes, f"Input: {column.heading}", f"Output: {column.heading}")
    caption = "Each mark is one recording. A red cross got worse. On the line, nothing changed."
    return Drawing(image_bytes(figure), caption)


def by_group(findings: Findings, name: str, groups: Groups) -> list[Drawing]:
    """Plot the main metric and any word error rate, for each group of the column `name`."""
    return [_by_group(findings, name, groups, key) for key in findings.key_columns]


def _by_group(findings: Findings, name: str, groups: Groups, key: str) -> Drawing:
    """Groups that are numbers get curves. Otherwise each group gets a row of dots."""
    column, has_input = findings.board.columns[key], NOISY in findings.table
    rivals = findings.board.ranked(findings.main_column, sorted(findings.rivals))
    systems = [findings.judged, *rivals][: len(_COLOURS)]
    numeric = [each for each in groups if each[0].mean is not None]
    shown = numeric if (is_scale := len(numeric) > 1) else groups
    height = (3 if is_scale else 1 + 0.22 * len(groups)) + 0.1 * len(systems)
    axes = (figure := new_figure(_WIDTH_INCHES, height)).subplots()
    title, caption, factor = column.heading, "Mean scores.", column.scale
    if has_input:
        key, factor = f"{key}_gain", column.sign * column.scale
        title = f"Change in {replace(column, unit=column.change_unit).heading}"
        caption = f"The change from the input, with 95% intervals for {findings.judged}."
        (axes.axhline if is_scale else axes.axvline)(0, color=GREY, linewidth=0.8)
    means = {x: factor * _values(shown, x, key) for x in systems}
    widths = column.scale * _values(shown, findings.judged, f"{key}_ci")
    interval = means[findings.judged] - widths, means[findings.judged] + widths
    if is_scale:
        _curves(axes, np.array([group.mean for group, _ in shown]), means, *interval)
        label_axes(axes, safe_label(name), title)
    else:
        _dots(axes, [group.label for group, _ in shown], means, *interval)
        label_axes(axes, title, "")
    if rivals:
        _legend_below(figure)
    caption += f" {'Higher' if column.sign > 0 else 'Lower'} is better."
    if has_input and np.isnan(widths).any():
        caption += " A group of one recording has no interval, and is the least certain."
    if len(shown) < len(groups):
        caption += " Groups that are not numbers appear only in the table."
    return Drawing(image_bytes(figure), caption)


def reliance(measured: Reliance) -> Drawing:
    """Plot how much the error grows in each band when one member is left out."""
    hz = measured.frequencies_hz
    starts = np.unique(np.searchsorted(hz, np.geomspace(100, hz[-1], _BANDS + 1)[:-1]))
    centres = np.add.reduceat(hz, starts) / np.diff(starts, append=len(hz))
    whole, figure = np.add.reduceat(measured.whole, starts) + 1e-30, new_figure(_WIDTH_INCHES, 3.8)
    axes = figure.subplots()
    for member, errors in measured.without.items():
        rise_db = 10 * np.log10((np.add.reduceat(errors, starts) + 1e-30) / whole)
        axes.semilogx(centres, rise_db, marker="o", markersize=3, label=safe_label(member))
    ticks = [each for each in 125 * 2 ** np.arange(10) if each <= hz[-1]]
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.minorticks_off()
    axes.axhline(0, color=GREY, linewidth=0.8)
    label_axes(axes, "Frequency (Hz)", "Extra error without the member (dB)")
    _legend_below(figure)
    caption = (
        "How much the stacker's error grows when one member is left out, measured on up to two "
        "minutes of the test set. Near 0 dB, the stacker does not need that member."
    )
    return Drawing(image_bytes(figure), caption)


def _legend_below(figure: "Figure") -> None:
    labels = figure.axes[0].get_legend_handles_labels()[1]
    n_columns = _LEGEND_LETTERS // (max(map(len, labels), default=0) + 8)
    figure.legend(loc="outside lower center", ncols=max(n_columns, 1), frameon=False)


def _values(groups: Groups, system: str, key: str) -> NDArray:
    return np.array([table[system].get(key, np.nan) for _, table in groups])


def _curves(axes: "Axes", x: NDArray, means: Mapping[str, NDArray], *interval: NDArray) -> None:
    for (system, values), colour in zip(means.items(), _COLOURS, strict=False):
        [line] = axes.plot(x, values, "o-", color=colour, label=safe_label(system), markersize=3)
        if colour == BLUE:
            line.set(linewidth=2.5, markersize=6, zorder=3)
    axes.vlines(x, interval[0], interval[1], BLUE, alpha=0.35, linewidth=3)


def _dots(axes: "Axes", names: list[str], means: Mapping[str, NDArray], *interval: NDArray) -> None:
    rows = np.arange(len(names))
    for (system, values), colour in zip(means.items(), _COLOURS, strict=False):
        size = 50 if colour == BLUE else 14
        axes.scatter(values, rows, size, colour, label=safe_label(system), zorder=3)
    axes.set_yticks(rows, list(map(safe_label, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.hlines(rows, interval[0], interval[1], BLUE, alpha=0.35, linewidth=3)
