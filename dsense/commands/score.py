"""`score`: measure folders of audio, against clean speech, transcripts or nothing."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Unpack

from dsense.corpus.selection import selected
from dsense.fs.paths import PathLike, as_path
from dsense.fs.record import OutputFolder
from dsense.jobs.in_process import probe_for_light_work
from dsense.jobs.matching import (
    matched_outputs,
    named_systems,
    output_folders,
    reference_corpus,
    search_notes,
    system_locations,
)
from dsense.jobs.scoring import Evaluation, ScoreOptions
from dsense.jobs.session import Session
from dsense.outcome import NOISY, Outcome


def score(
    enhanced: PathLike | Sequence[PathLike],
    *,
    reference: PathLike | None = None,
    input: PathLike | None = None,
    out: PathLike | None = None,
    where: str | None = None,
    overwrite: bool = False,
    allow_commands: bool = False,
    **options: Unpack[ScoreOptions],
) -> Outcome:
    """Score each folder of `enhanced` as a system, beside the unprocessed `input`.

    `reference` is clean audio, or paired data, which includes the input. The folder `out` gets
    scores.csv, summary.json and report.html, and saves the scores for the next run. `where`
    selects recordings by the columns of `reference` and `input`. The other options are those of
    the command: `metrics`, `asr`, `asr_command`, `language`, `by`, `require` and `clips`. The
    outcome's `systems` has the mean scores, such as `systems["noisy"]["sdr"]`.
    """
    given = [enhanced] if isinstance(enhanced, str | os.PathLike) else enhanced
    folders = output_folders(list(dict.fromkeys(map(as_path, given))))
    corpus = selected(reference_corpus(reference, input, folders, allow_commands), where)
    has_input = bool(input or reference) and any(x.noisy != x.clean for x in corpus.recordings)
    systems = named_systems(folders, corpus if has_input else None)
    folder = None if out is None else OutputFolder(as_path(out), "score", overwrite=overwrite)
    evaluation = Evaluation(corpus, folder, options, has_input=has_input or NOISY in systems)
    candidates = [each for each in systems if each != NOISY]
    names = [NOISY, *candidates] if has_input or NOISY in systems else candidates
    with (
        Session(**evaluation.cluster_options) as session,
        folder.writing() if folder else nullcontext(),
    ):
        scorer = evaluation.start(session)
        locations = system_locations(scorer, corpus, systems, has_input)
        files = [each for own in locations.values() for each in own.values()]
        if scorer.is_light:
            probe_for_light_work(session, files, folder)
        else:
            session.probe(files, folder)
        recordings = [
            x for id, own in locations.items() if (x := matched_outputs(scorer, id, own, session))
        ]
        scorer.measure(recordings, names)
        failures = [*corpus.rejected, *corpus.unpaired, *(x for y in folders for x in y.rejected)]
        outcome = evaluation.conclude(recordings, names, candidates or [NOISY], failures)
        outcome = replace(
            outcome,
            notes=[
                *search_notes(corpus, folders, locations),
                *session.duration_notes(corpus.recordings),
                *outcome.notes,
            ],
        )
        if NOISY not in names:
            note = "To compare with the unprocessed audio, give it with --input."
            outcome = replace(outcome, notes=[*outcome.notes, note])
        paths = {"--reference": reference, "--input": input, "--out": out}
        words = ["score", *(x.root for x in folders), *(["--where", where] if where else [])]
        return evaluation.report(outcome, words, paths, allow_commands)
