"""Writing a report: scores.csv, summary.json, figures/, and one HTML page that opens offline."""

import itertools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple

from dsense import build
from dsense.corpus.base import Corpus
from dsense.evaluation.findings import Findings
from dsense.evaluation.mask_study import Study
from dsense.evaluation.reliance import Reliance
from dsense.evaluation.scoreboard import Score
from dsense.fs.record import OutputFolder
from dsense.fs.tables import csv_text
from dsense.metrics import Metric
from dsense.outcome import CLEAN, NOISY, Outcome, counted
from dsense.report import charts
from dsense.report.clips import Clip
from dsense.report.common import PAGE, render, sharing_warning
from dsense.report.drawing import Drawing
from dsense.report.mask_figures import draw_figures

SCORES, SUMMARY = "scores.csv", "summary.json"
REPORT_FILES = (SCORES, SUMMARY, PAGE)
_FIGURES = [f"figures/figure-{number}.png" for number in range(1, 8)]
_MEASURES, _ACCURACY = "figures/measures.csv", "figures/accuracy.csv"
STUDY_FILES = (*_FIGURES, _MEASURES, _ACCURACY)
_MOST_COLUMNS = 8


class RunDetails(NamedTuple):
    """The parts of a report that only `run` has. For each member, `costs` has its core-seconds for
    an hour of audio, and `adds` has the SDR in dB that the stacker loses without it."""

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
    clips: Sequence[Clip]
    transcripts: Mapping[str, str]
    command: str
    metrics: Sequence[Metric]
    run: RunDetails | None

    @property
    def sharing_warning(self) -> str:
        """What a reader must know before passing the page on. Empty if it has no clips."""
        ids = {each.excerpt.id for each in self.clips}
        return sharing_warning(len(ids), has_text=any(id in self.transcripts for id in ids))

    @property
    def final_outcome(self) -> Outcome:
        """The outcome, with the `sharing_warning` as its last note."""
        notes = [*self.outcome.notes, *filter(None, [self.sharing_warning])]
        return replace(self.outcome, notes=notes)


def _page(report: Report, mask_figures: Sequence[Drawing]) -> str:
    findings, run = report.findings, report.run
    unit, labels = findings.board.resampled()
    grouped = list(findings.groups.items())[:_MOST_COLUMNS] if findings.judged else []
    largest = {name: _largest(groups) for name, groups in grouped if len(groups) > 1}
    versions = build.versions()
    for package in (name for metric in report.metrics for name in metric.packages()):
        with suppress(PackageNotFoundError):  # installed under another name
            versions[package] = version(package)
    return render(
        "page.html",
        **vars(report),
        columns=findings.board.columns,
        resampled=counted(len(set(labels)), unit),
        box_plot=findings.main_column and charts.box_plot(findings),
        scatter_plots=[
            charts.scatter(findings, x) for x in findings.key_columns if x in findings.worse
        ],
        groupings=[(name, x, charts.by_group(findings, name, x)) for name, x in largest.items()],
        sharing_warning=report.sharing_warning,
        reliance=run and run.reliance and charts.reliance(run.reliance),
        clip_numbers={each.excerpt.id: number for number, each in enumerate(report.clips)},
        mask_figures=mask_figures,
        versions=versions,
        identities=[metric.identity() for metric in report.metrics],
        CLEAN=CLEAN,
        NOISY=NOISY,
    )


def _largest(groups: charts.Groups) -> charts.Groups:
    """As many of the largest groups as a chart can show, in their original order."""
    by_size = sorted(range(len(groups)), key=lambda at: -len(groups[at][0].indices))
    return [groups[at] for at in sorted(by_size[: charts.MOST_GROUPS])]


def write_reports(folder: OutputFolder, report: Report, corpus: Corpus) -> None:
    """Write all the files of the report into `folder`."""
    summary = {"dsense": version("dsense"), **report.final_outcome.as_json()}
    study = report.run and report.run.study
    with folder.writing():
        folder.write(SCORES, _scores_csv(report, corpus))
        folder.write(SUMMARY, json.dumps(summary, indent=2) + "\n")
        figures = draw_figures(study) if study else []
        for name, figure in zip(_FIGURES, figures, strict=False):
            folder.write(name, figure.png)
        if study:
            folder.write(_MEASURES, csv_text([], study.by_condition()))
            folder.write(_ACCURACY, csv_text([], study.by_frequency()))
        else:
            folder.remove(STUDY_FILES)
        folder.write(PAGE, _page(report, figures))


def _scores_csv(report: Report, corpus: Corpus) -> str:
    rank = {system: at for at, system in enumerate(report.outcome.systems)}
    scores = sorted(
        report.scores.values(), key=lambda x: (rank.get(x.system, len(rank)), x.system, x.id)
    )
    measured = dict.fromkeys(name for each in scores for name in each.values)
    keys = [key for metric in report.metrics for key in metric.columns if key in measured]
    own = dict.fromkeys(["system", "id", *keys, *measured, "missing", "worse_in"])
    board, worse_in = report.findings.board, defaultdict[tuple[str, str], list[str]](list)
    for key, system in itertools.product(board.columns, board.systems):
        for worsened in board.worsened(key, system) or ():
            worse_in[system, worsened.id].append(key)
    manifest = {each.id: each.columns for each in corpus.recordings}
    rows = [
        {
            **{f"manifest_{k}" if k in own else k: x for k, x in manifest[each.id].items()},
            **{name: round(x, 4) if name in keys else x for name, x in each.values.items()},
            "system": each.system,
            "id": each.id,
            "missing": " ".join(each.missing),
            "worse_in": " ".join(worse_in.get((each.system, each.id), ())),
        }
        for each in scores
    ]
    return csv_text(list(own), rows)
