"""The report's plots of scores and of members."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dsense.evaluation.findings import Findings
from dsense.evaluation.reliance import Reliance
from dsense.evaluation.summary import Lines
from dsense.metrics import COLUMNS
from dsense.outcome import NOISY
from dsense.report.drawing import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    Drawing,
    finish,
    new_figure,
    png,
    writable,
)
from dsense.stats.groups import Group

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_GROUPS, _MOST_SYSTEMS = 30, 40
_OTHERS = (ORANGE, GREEN, "#9467bd", "#c44e52", "#8c6d31", "#d67bb8", "#1aa6b7")
_BANDS = 20


def spread(findings: Findings) -> Drawing:
    column, board = COLUMNS[findings.headline], findings.board
    values = {x: list(board.by_recording(findings.headline, x).values()) for x in board.systems}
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
        box.set_facecolor(BLUE if system == findings.subject else "#d5dbe0")
    axes.set_yticks(range(1, len(shown) + 1), list(map(writable, shown)))
    axes.invert_yaxis()
    finish(axes, column.heading, "")
    caption = "By recording: the median, the quartiles, and the 5th to 95th percentile."
    return Drawing(png(figure), caption)


def by_group(findings: Findings, name: str, groups: Sequence[tuple[Group, Lines]]) -> Drawing:
    """A panel for the headline column, and one for the word error rate."""
    keys = [each for each in findings.board.columns if each in (findings.headline, "wer")]
    merits = {x: findings.lines.get(x, {}).get(findings.headline) for x in findings.rivals}
    sign = COLUMNS[findings.headline].sign
    ranked = sorted((-sign * merit, x) for x, merit in merits.items() if merit is not None)
    colours = dict(zip([findings.subject, *(x for _, x in ranked)], (BLUE, *_OTHERS), strict=False))
    placed = [each for each in groups if each[0].mean is not None]
    figure = new_figure(9, 3.4 if len(placed) > 1 else 1.4 + 0.22 * len(groups))
    panels = figure.subplots(1, len(keys), sharey=len(placed) < 2, squeeze=False)[0]
    has_input = NOISY in findings.lines
    for axes, key in zip(panels, keys, strict=True):
        column = COLUMNS[key]
        title = f"{column.gain_word.title()} in {column.heading}" if has_input else column.heading
        if len(placed) > 1:
            _curves(axes, placed, key + "_gain" * has_input, column.scale, colours)
            finish(axes, writable(name), title)
        else:
            _dots(axes, groups, key + "_gain" * has_input, column.scale, colours)
            finish(axes, title, "")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    caption = "How much better than the input, with 95% intervals." if has_input else "Means."
    if 1 < len(placed) < len(groups):
        caption += " Groups that are not numbers are only in the table."
    return Drawing(png(figure), caption)


def reliance(measured: Reliance) -> Drawing:
    hz = measured.frequencies_hz
    starts = np.unique(np.searchsorted(hz, np.geomspace(100, hz[-1], _BANDS + 1)[:-1]))
    centres = np.add.reduceat(hz, starts) / np.diff(starts, append=len(hz))
    whole, figure = np.add.reduceat(measured.whole, starts) + 1e-30, new_figure(9, 3.4)
    axes = figure.subplots()
    for member, errors in measured.without.items():
        rise_db = 10 * np.log10((np.add.reduceat(errors, starts) + 1e-30) / whole)
        axes.semilogx(centres, rise_db, marker="o", markersize=3, label=writable(member))
    ticks = [each for each in 125 * 2 ** np.arange(10) if each <= hz[-1]]
    axes.set_xticks(ticks, list(map(str, ticks)))
    axes.minorticks_off()
    axes.axhline(0, color=GREY, linewidth=0.8)
    finish(axes, "Frequency (Hz)", "Error added without it (dB)")
    figure.legend(loc="outside right upper", frameon=False)
    caption = (
        "How much the stacker's error grows at each frequency when it is told that one member "
        "failed, on up to two minutes of the test set. Near 0, it has no need of that one there."
    )
    return Drawing(png(figure), caption)


def _values(groups: Sequence[tuple[Group, Lines]], system: str, key: str, scale: int) -> NDArray:
    """(2, group): each value, and the half-width of its interval."""
    lines = [each[system] for _, each in groups]
    return scale * np.array([[line.get(x, np.nan) for line in lines] for x in (key, f"{key}_ci")])


def _curves(
    axes: "Axes",
    groups: Sequence[tuple[Group, Lines]],
    key: str,
    scale: int,
    colours: Mapping[str, str],
) -> None:
    places = np.array([group.mean for group, _ in groups])
    for rank, (system, colour) in enumerate(colours.items()):
        values, _ = _values(groups, system, key, scale)
        [line] = axes.plot(places, values, "o-", color=colour, label=writable(system), markersize=3)
        if not rank:
            line.set(linewidth=2.5, markersize=6, zorder=3)
    if key.endswith("_gain"):
        axes.axhline(0, color=GREY, linewidth=0.8)
    axes.margins(y=0.2)
    axes.set_ylim(axes.get_ylim())  # a tiny group's interval would squash the rest
    values, widths = _values(groups, next(iter(colours)), key, scale)
    axes.fill_between(places, values - widths, values + widths, color=BLUE, alpha=0.15, lw=0)


def _dots(
    axes: "Axes",
    groups: Sequence[tuple[Group, Lines]],
    key: str,
    scale: int,
    colours: Mapping[str, str],
) -> None:
    rows = np.arange(len(groups))
    for rank, (system, colour) in enumerate(colours.items()):
        values, _ = _values(groups, system, key, scale)
        axes.scatter(values, rows, 14 if rank else 50, colour, label=writable(system), zorder=3)
    if key.endswith("_gain"):
        axes.axvline(0, color=GREY, linewidth=0.8)
    axes.margins(x=0.2)
    axes.set_yticks(rows, [writable(group.label) for group, _ in groups])
    axes.set(xlim=axes.get_xlim(), ylim=(len(groups) - 0.5, -0.5))
    values, widths = _values(groups, next(iter(colours)), key, scale)
    axes.hlines(rows, values - widths, values + widths, BLUE, alpha=0.35, linewidth=3)
