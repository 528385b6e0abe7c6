"""The HTML report: one file that opens offline, of a bounded size."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from dsense.evaluation.findings import Findings
from dsense.evaluation.reliance import Reliance
from dsense.evaluation.study import Study
from dsense.evaluation.summary import Lines, Score
from dsense.metrics import COLUMNS
from dsense.outcome import CLEAN, NOISY, Outcome, counted
from dsense.report import charts
from dsense.report.clips import Excerpt, clips_within_budget
from dsense.report.drawing import Drawing
from dsense.report.reproduction import Reproduction
from dsense.report.table import gain_text
from dsense.stats.groups import Group

_MOST_LISTED, _MOST_COLUMNS, _LONGEST_TEXT = 200, 8, 600


class RunDetails(NamedTuple):
    """What only a `run` knows. By member, `costs` are seconds for an hour of audio, and `adds` is
    the SDR that the stacker loses without it."""

    pipeline: Mapping[str, Any]
    costs: Mapping[str, float]
    adds: Mapping[str, float]
    reliance: Reliance | None
    study: Study | None


@dataclass(frozen=True)
class Report:
    """`scores` are by system and id, and `transcripts` by id."""

    outcome: Outcome
    findings: Findings
    scores: Mapping[tuple[str, str], Score]
    excerpts: Sequence[Excerpt]
    transcripts: Mapping[str, str]
    reproduction: Reproduction
    run: RunDetails | None


class _Division(NamedTuple):
    column: str
    drawing: Drawing
    groups: Sequence[tuple[Group, Lines]]
    n_groups: int


def page(report: Report, mask_figures: Sequence[Drawing]) -> str:
    findings, run = report.findings, report.run
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "base64": lambda content: base64.b64encode(content).decode(),
        "short": lambda text: text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…",
        "json": lambda values: json.dumps(values, indent=2, ensure_ascii=False),
    }
    unit, labels = findings.board.resampled()
    divided = list(findings.groups.items())[:_MOST_COLUMNS] if findings.subject else []
    return environment.get_template("page.html").render(
        vars(report),
        columns={key: COLUMNS[key] for key in findings.board.columns},
        resampled=counted(len(set(labels)), unit),
        spread=findings.headline and charts.spread(findings),
        divisions=[_division(findings, *each) for each in divided if len(each[1]) > 1],
        clips=clips_within_budget(report.excerpts),
        reliance=run and run.reliance and charts.reliance(run.reliance),
        mask_figures=mask_figures,
        most_listed=_MOST_LISTED,
        counted=counted,
        gain_text=gain_text,
        CLEAN=CLEAN,
        NOISY=NOISY,
    )


def _division(findings: Findings, column: str, groups: Sequence[tuple[Group, Lines]]) -> _Division:
    """Of its largest groups, in their own order."""
    sizes = sorted(range(len(groups)), key=lambda at: -len(groups[at][0].indices))
    shown = [groups[at] for at in sorted(sizes[: charts.MOST_GROUPS])]
    return _Division(column, charts.by_group(findings, column, shown), shown, len(groups))
