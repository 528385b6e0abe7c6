"""The report's plots of scores and of members."""

from collections.abc import Mapping, Sequence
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

MOST_GROUPS, _MOST_SYSTEMS = 30, 40
_COLOURS = (BLUE, ORANGE, GREEN, "#9467bd", "#c44e52", "#8c6d31", "#d67bb8", "#1aa6b7")
_BANDS = 20

Groups = Sequence[tuple[Group, ScoreTable]]


def box_plot(findings: Findings) -> Drawing:
    """Draw a box plot of the scores of each system."""
    column, board = findings.board.columns[findings.main_column], findings.board
    values = {x: list(board.by_recording(findings.main_column, x).values()) for x in board.systems}
    shown = dict([each for each in values.items() if each[1]][:_MOST_SYSTEMS])
    figure = new_figure(9, 0.9 + 0.3 * len(shown))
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


def by_group(findings: Findings, name: str, groups: Groups) -> Drawing:
    """Plot the main metric and any word error rate, for each group of the manifest column `name`.

    Groups that are numbers get curves. Otherwise each group gets a row of dots.
    """
    columns, main = findings.board.columns, findings.main_column
    keys = [key for key in columns if key in (main, "wer")]
    systems = [findings.judged, *findings.board.ranked(main, sorted(findings.rivals))]
    numeric = [each for each in groups if each[0].mean is not None]
    is_scale, has_input = len(numeric) > 1, NOISY in findings.table
    figure = new_figure(9, 3.4 if is_scale else 1.4 + 0.22 * len(groups))
    panels = figure.subplots(1, len(keys), sharey=not is_scale, squeeze=False)[0]
    shown = numeric if is_scale else groups
    for axes, key in zip(panels, keys, strict=True):
        column, key = columns[key], key + "_gain" * has_input
        title = f"{column.gain_word.title()} in {column.heading}" if has_input else column.heading
        means = {x: column.scale * _values(shown, x, key) for x in systems}
        widths = column.scale * _values(shown, systems[0], f"{key}_ci")
        interval = means[systems[0]] - widths, means[systems[0]] + widths
        if has_input:
            (axes.axhline if is_scale else axes.axvline)(0, color=GREY, linewidth=0.8)
        if is_scale:
            _curves(axes, np.array([group.mean for group, _ in shown]), means, *interval)
            label_axes(axes, safe_label(name), title)
        else:
            _dots(axes, [group.label for group, _ in shown], means, *interval)
            label_axes(axes, title, "")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    caption = "The gain over the input, with 95% intervals." if has_input else "Mean scores."
    if is_scale and len(numeric) < len(groups):
        caption += " Groups that are not numbers appear only in the table."
    return Drawing(image_bytes(figure), caption)


def reliance(measured: Reliance) -> Drawing:
    """Plot how much the error grows in each band when one member is left out."""
    hz = measured.frequencies_hz
    starts = np.unique(np.searchsorted(hz, np.geomspace(100, hz[-1], _BANDS + 1)[:-1]))
    centres = np.add.reduceat(hz, starts) / np.diff(starts, append=len(hz))
    whole, figure = np.add.reduceat(measured.whole, starts) + 1e-30, new_figure(9, 3.4)
    axes = figure.subplots()
    for member, errors in measured.without.items():
        rise_db = 10 * np.log10((np.add.reduceat(errors, starts) + 1e-30) / whole)
        axes.semilogx(centres, rise_db, marker="o", markersize=3, label=safe_label(member))
    ticks = [each for each in 125 * 2 ** np.arange(10) if each <= hz[-1]]
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.minorticks_off()
    axes.axhline(0, color=GREY, linewidth=0.8)
    label_axes(axes, "Frequency (Hz)", "Extra error without the member (dB)")
    figure.legend(loc="outside right upper", frameon=False)
    caption = (
        "How much the stacker's error grows when one member is left out, measured on up to two "
        "minutes of the test set. Near 0 dB, the stacker does not need that member."
    )
    return Drawing(image_bytes(figure), caption)


def _values(groups: Groups, system: str, key: str) -> NDArray:
    return np.array([table[system].get(key, np.nan) for _, table in groups])


def _curves(axes: "Axes", x: NDArray, means: Mapping[str, NDArray], *interval: NDArray) -> None:
    for (system, values), colour in zip(means.items(), _COLOURS, strict=False):
        [line] = axes.plot(x, values, "o-", color=colour, label=safe_label(system), markersize=3)
        if colour == BLUE:
            line.set(linewidth=2.5, markersize=6, zorder=3)
    axes.margins(y=0.2)
    axes.set_ylim(axes.get_ylim())  # a tiny group's interval would squash the rest
    axes.fill_between(x, interval[0], interval[1], color=BLUE, alpha=0.15, lw=0)


def _dots(axes: "Axes", names: list[str], means: Mapping[str, NDArray], *interval: NDArray) -> None:
    rows = np.arange(len(names))
    for (system, values), colour in zip(means.items(), _COLOURS, strict=False):
        size = 50 if colour == BLUE else 14
        axes.scatter(values, rows, size, colour, label=safe_label(system), zorder=3)
    axes.margins(x=0.2)
    axes.set_yticks(rows, list(map(safe_label, names)))
    axes.set(xlim=axes.get_xlim(), ylim=(len(names) - 0.5, -0.5))
    axes.hlines(rows, interval[0], interval[1], BLUE, alpha=0.35, linewidth=3)
