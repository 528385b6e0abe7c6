"""scores.csv, summary.json, report.html and figures/."""

import json
from importlib.metadata import version

from dsense.corpus.base import Corpus
from dsense.fs.record import OutputFolder
from dsense.fs.tables import csv_text
from dsense.metrics import COLUMNS
from dsense.report.mask_figures import draw_figures
from dsense.report.page import Report, page

SCORES, SUMMARY, PAGE = REPORT_FILES = ("scores.csv", "summary.json", "report.html")
_FIGURES = [f"figures/figure-{number}.png" for number in range(1, 8)]
_MEASURES, _BANDS = "figures/measures.csv", "figures/accuracy.csv"
STUDY_FILES = (*_FIGURES, _MEASURES, _BANDS)


def write_reports(folder: OutputFolder, report: Report, corpus: Corpus) -> None:
    summary = {"dsense": version("dsense"), **report.outcome.as_json()}
    study = report.run and report.run.study
    with folder.writing():
        folder.write(SCORES, _scores_csv(report, corpus))
        folder.write(SUMMARY, json.dumps(summary, indent=2) + "\n")
        figures = draw_figures(study) if study else []
        for name, figure in zip(_FIGURES, figures, strict=False):
            folder.write(name, figure.png)
        if study:
            folder.write(_MEASURES, csv_text([], study.by_condition()))
            folder.write(_BANDS, csv_text([], study.by_frequency()))
        else:
            folder.remove(STUDY_FILES)
        folder.write(PAGE, page(report, figures))


def _scores_csv(report: Report, corpus: Corpus) -> str:
    rank = {system: place for place, system in enumerate(report.outcome.systems)}
    scores = sorted(
        report.scores.values(), key=lambda x: (rank.get(x.system, len(rank)), x.system, x.id)
    )
    measured = dict.fromkeys(name for each in scores for name in each.values)
    own = dict.fromkeys(
        ["system", "id", *(x for x in COLUMNS if x in measured), *measured, "missing"]
    )
    extras = {
        recording.id: {
            f"manifest_{name}" if name in own else name: cell
            for name, cell in recording.columns.items()
        }
        for recording in corpus.recordings
    }
    rows = [
        {
            **extras[each.id],
            **{name: round(x, 4) if name in COLUMNS else x for name, x in each.values.items()},
            "system": each.system,
            "id": each.id,
            "missing": " ".join(each.missing),
        }
        for each in scores
    ]
    return csv_text(list(own), rows)
