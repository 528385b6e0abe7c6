"""scores.csv, summary.json, report.html and figures/."""

import json
from collections.abc import Sequence
from importlib.metadata import version

from dsense.manifests.corpus import Corpus
from dsense.outcome import Outcome
from dsense.outputs import OutputFolder
from dsense.report.mask_figures import draw_figures
from dsense.report.page import page
from dsense.scores.study import Study
from dsense.scores.summary import Score, metrics_in
from dsense.tables import csv_text

SCORES, SUMMARY, PAGE = REPORT_FILES = ("scores.csv", "summary.json", "report.html")
_FIGURES = [f"figures/figure-{number}.png" for number in range(1, 8)]
_MEASURES, _BANDS = "figures/measures.csv", "figures/accuracy.csv"
STUDY_FILES = (*_FIGURES, _MEASURES, _BANDS)


def write_reports(
    folder: OutputFolder,
    outcome: Outcome,
    scores: Sequence[Score],
    corpus: Corpus,
    study: Study | None = None,
) -> None:
    summary = {"dsense": version("dsense"), **outcome.as_json()}
    with folder.writing():
        folder.write_text(SCORES, _scores_csv(scores, list(outcome.systems), corpus))
        folder.write_text(SUMMARY, json.dumps(summary, indent=2) + "\n")
        figures = draw_figures(study) if study else []
        for name, figure in zip(_FIGURES, figures, strict=False):
            folder.write_bytes(name, figure.png)
        if study:
            for name, rows in (_MEASURES, study.by_condition()), (_BANDS, study.by_frequency()):
                folder.write_text(
                    name, csv_text(list(dict.fromkeys(key for row in rows for key in row)), rows)
                )
        else:
            folder.remove_all_but([], corpus.files(), "figures/*")
        folder.write_text(PAGE, page(outcome, scores, figures))


def _scores_csv(scores: Sequence[Score], systems: list[str], corpus: Corpus) -> str:
    own = ("system", "id", *metrics_in(scores), "missing")
    extras = {
        recording.id: {
            f"manifest_{name}" if name in own else name: cell
            for name, cell in recording.columns.items()
        }
        for recording in corpus.recordings
    }
    names = dict.fromkeys(name for columns in extras.values() for name in columns)
    rank = {system: place for place, system in enumerate(systems)}
    rows = (
        {
            **extras[each.id],
            **{metric: round(value, 4) for metric, value in each.metrics.items()},
            "system": each.system,
            "id": each.id,
            "missing": each.missing,
        }
        for each in sorted(scores, key=lambda s: (rank.get(s.system, len(rank)), s.system, s.id))
    )
    return csv_text([*own, *names], rows)
