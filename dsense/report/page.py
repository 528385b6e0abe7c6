"""The HTML report: one file that opens offline."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from dsense.outcome import Outcome
from dsense.report.drawing import Drawing, new_figure, png, writable
from dsense.report.table import table, verdict
from dsense.scores.summary import STACKER, Score

_TEMPLATE = Path(__file__).with_name("page.html")
_FAILURES_SHOWN = 200


def page(outcome: Outcome, scores: Sequence[Score], figures: Sequence[Drawing] = ()) -> str:
    template = jinja2.Template(_TEMPLATE.read_text(encoding="utf-8"), autoescape=True)
    return template.render(
        outcome=outcome,
        verdict=verdict(outcome),
        table=table(outcome),
        figure=outcome.systems and base64.b64encode(_figure(outcome, scores)).decode(),
        figures=[(base64.b64encode(each.png).decode(), each.caption) for each in figures],
        failures_shown=_FAILURES_SHOWN,
    )


def _figure(outcome: Outcome, scores: Sequence[Score]) -> bytes:
    """A PNG of each system's spread of SDR."""
    sdrs: dict[str, list[float]] = {system: [] for system in outcome.systems}
    for score in scores:
        if score.metrics and score.system in sdrs:
            sdrs[score.system].append(score.metrics["sdr"])
    figure = new_figure(7, 1 + 0.38 * len(sdrs))
    axes = figure.subplots()
    boxes = axes.boxplot(
        list(sdrs.values()),
        orientation="horizontal",
        whis=(5, 95),
        widths=0.6,
        showfliers=False,
        patch_artist=True,
        medianprops={"color": "black"},
    )
    for system, box in zip(sdrs, boxes["boxes"], strict=True):
        box.set_facecolor("#2a7fb8" if system == STACKER else "#d5dbe0")
    labels = [writable(name) for name in sdrs]
    axes.set_yticks(range(1, len(sdrs) + 1), labels)
    axes.invert_yaxis()
    axes.set_xlabel("SDR (dB)")
    axes.grid(axis="x", color="#e8e8e8")
    axes.spines[["top", "right"]].set_visible(False)
    return png(figure)
