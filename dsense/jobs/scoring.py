"""What `score` and `run` share: the scoring options, and the steps from scores to a report."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from dsense.cluster.cluster import ClusterOptions
from dsense.corpus.base import Corpus
from dsense.errors import DsenseError, Failure
from dsense.evaluation.excerpts import excerpts
from dsense.evaluation.findings import Findings, Requirement
from dsense.evaluation.scoreboard import Origin, Score, Scoreboard
from dsense.evaluation.scorer import Scorer
from dsense.evaluation.system_outputs import SystemOutputs
from dsense.fs.paths import PathLike, as_path
from dsense.fs.record import OutputFolder
from dsense.fs.tables import column_name
from dsense.jobs.session import Session
from dsense.metrics import Column, choose_metrics
from dsense.metrics.languages import language_of
from dsense.metrics.recognisers import HuggingFace, Program
from dsense.metrics.word_errors import WordErrors
from dsense.model import Model
from dsense.outcome import Outcome, counted, tally
from dsense.report.clips import clips_within_budget
from dsense.report.common import DEFAULT_CLIPS, PAGE, check_clip_count, command_line
from dsense.report.page import REPORT_FILES, Report, RunDetails, write_reports
from dsense.settings import Words, listed, unknown

_USUAL_GROUPS = ("snr_db", "snr", "noise_type")
_TRANSCRIPTS = ("transcript", "transcription", "text", "sentence")
_LANGUAGES = ("language", "lang", "locale")


class ScoreOptions(ClusterOptions, total=False):
    """The options of `score` and `run`. `dsense score --help` describes each of them."""

    metrics: Words
    asr: PathLike | None
    asr_command: str | None
    language: str | None
    by: Words
    require: Words
    clips: int


class Evaluation:
    """One job that scores `corpus`, and leaves its report in `folder`.

    The constructor refuses anything that cannot be measured. Then call `start`, measure with its
    scorer, and call `conclude` and `report`. `cluster_options` are the options that remain.
    """

    def __init__(
        self, corpus: Corpus, folder: OutputFolder | None, options: ScoreOptions, *, has_input: bool
    ) -> None:
        self._corpus, self._folder, rest = corpus, folder, dict[str, Any](options)
        metrics, by, require = (listed(rest.pop(x, ())) for x in ("metrics", "by", "require"))
        asr, asr_command, language = (rest.pop(x, None) for x in ("asr", "asr_command", "language"))
        self._clips = clips = rest.pop("clips", DEFAULT_CLIPS)
        self.cluster_options = rest
        check_clip_count(clips)
        self.columns = {each.id: each.columns for each in corpus.recordings}
        known = list(dict.fromkeys(name for each in self.columns.values() for name in each))
        self._asked_groups = [column_name(each) for each in by]
        if absent := [each for each in self._asked_groups if each not in known]:
            why = (
                unknown("column", absent[0], known)
                if known
                else "there are no columns. Give a manifest."
            )
            raise DsenseError(f"--by {absent[0]}: in {corpus.source}, {why}")
        self._groups = [*self._asked_groups, *(each for each in _USUAL_GROUPS if each in known)]

        self._requirements = [Requirement.parse(each) for each in require]
        if not has_input and (relative := [x.text for x in self._requirements if x.is_gain]):
            raise DsenseError(f"--require {relative[0]}: give the unprocessed audio with --input.")
        self._transcripts = self._first_of(_TRANSCRIPTS)
        wer = self._word_errors(asr, asr_command, language) if asr or asr_command else None
        required = [each.key for each in self._requirements]
        self._metrics = choose_metrics(metrics, required, wer, has_clean=corpus.has_clean)
        self._options = {
            "--metric": metrics,
            "--asr": asr,
            "--asr-command": asr_command and "COMMAND",  # it may hold a secret
            "--language": language,
            "--by": by,
            "--require": require,
            "--clips": None if clips == DEFAULT_CLIPS else clips,
        }
        if folder:
            folder.inputs += corpus.files()
            folder.require_free(REPORT_FILES)

    def start(self, session: Session) -> Scorer:
        """Return the scorer. Call this inside the folder's `writing` context."""
        self._session, kept = session, self._folder.state / "scores.jsonl" if self._folder else None
        self.scorer = Scorer(session, self._metrics, self._transcripts, kept)
        return self.scorer

    def conclude(
        self,
        recordings: Sequence[SystemOutputs],
        systems: Sequence[str],
        judged: Sequence[str],
        failures: Iterable[Failure],
        members: Sequence[str] | None = None,
    ) -> Outcome:
        """Compare the `systems`. Each of the `judged` ones has to meet the requirements."""
        self._recordings, scorer, folder = recordings, self.scorer, self._folder
        origins = {
            each.id: Origin(own.get("speaker", ""), own.get("speech") or each.fingerprint)
            for each in recordings
            for own in [self.columns[each.id]]
        }
        columns = {key: x for metric in self._metrics for key, x in metric.columns.items()}
        notes = _fill_replaced(list(scorer.scores.values()), columns)
        board = Scoreboard(scorer.scores.values(), systems, origins, columns)
        labels = {x: [self.columns[id].get(x, "") for id in board.ids] for x in self._groups}
        self._findings = findings = Findings(board, judged, members, labels)
        ids, scores = board.ids, scorer.scores.values()
        failed = {each.id for each in scorer.failures}
        # A pair with no score at all is a bad pair. A transcript may rightly have no words.
        unscored = [
            x for x in scores if not x.values and x.id not in failed and self._corpus.has_clean
        ]
        unmet = (
            each.failure(system, findings.table.get(system, {}))
            for system in judged
            for requirement in self._requirements
            for each in requirement.with_replacements(board.columns)
        )
        done = len(scorer.worked_on.intersection(ids))
        return Outcome(
            message=f"{tally('Scored', done, 'recording', len(ids) - done)}."
            + (f" The report is {folder.root / PAGE}" if folder else ""),
            verdict=findings.verdict,
            output=folder.root if folder else None,
            done=done,
            reused=len(ids) - done,
            failures=sorted(
                {
                    *failures,
                    *scorer.failures,
                    *(Failure(each.id, each.missing[0]) for each in unscored),
                    *filter(None, unmet),
                }
            ),
            notes=[*notes, *_gap_notes(scorer, {each.id for each in unscored})],
            systems=findings.table,
            facts=findings.facts()
            | {"grouped_by": self._asked_groups, "metrics": [x.identity() for x in self._metrics]},
        )

    def report(
        self,
        outcome: Outcome,
        words: Sequence[object],
        paths: Mapping[str, PathLike | None],
        allow_commands: bool,
        model: Model | None = None,
        details: RunDetails | None = None,
    ) -> Outcome:
        """Write the report, and return `outcome` with a last note on any audio in it.

        `words` and `paths` are the command's arguments and path options.
        """
        if not self._folder:
            return outcome
        given = {name: as_path(x).absolute() for name, x in paths.items() if x is not None}
        options = {**given, "--allow-commands": allow_commands, **self._options}
        findings, scores = self._findings, self.scorer.scores
        chosen = excerpts(self._session, findings, self._recordings, self._clips, model)
        clips = clips_within_budget(chosen)
        command, texts = command_line(words, options), self._transcripts
        report = Report(outcome, findings, scores, clips, texts, command, self._metrics, details)
        write_reports(self._folder, report, self._corpus)
        return report.final_outcome

    def _first_of(self, names: Sequence[str]) -> dict[str, str]:
        """For each id, the value in the first of these manifest columns that is not empty."""
        found = {id: next(filter(None, map(x.get, names)), "") for id, x in self.columns.items()}
        return {id: value for id, value in found.items() if value}

    def _word_errors(self, model: PathLike | None, command: str, language: str) -> WordErrors:
        if model and command:
            raise DsenseError("Give --asr or --asr-command, not both.")
        if not self._transcripts:
            raise DsenseError(
                f"{self._corpus.source}: has no transcripts. Give a manifest with a column named "
                f"transcript or text."
            )
        named = [language] if language else self._first_of(_LANGUAGES).values()
        code = language_of(named, self._transcripts.values(), is_spoken=bool(model))
        recogniser = HuggingFace.found(os.fspath(model)) if model else Program.found(command)
        return WordErrors(recogniser=recogniser, language=code)


def _fill_replaced(scores: Sequence[Score], columns: Mapping[str, Column]) -> list[str]:
    """If no recording has a column, fill it from the one that replaces it. Returns notes."""
    notes, measured = [], {key for each in scores for key in each.values}
    for key, column in columns.items():
        if not (column.replaces and key in measured):
            continue
        other = columns[column.replaces].title
        if column.replaces in measured:
            notes.append(f"Some recordings have {column.title}, and are not in the mean {other}.")
        else:
            notes.append(f"For all these recordings, {other} is {column.title}.")
            for each in (x for x in scores if key in x.values):
                each.values[column.replaces] = each.values[key]
    return notes


def _gap_notes(scorer: Scorer, failed: set[str]) -> Iterator[str]:
    causes = {each.cause for each in scorer.failures}
    gaps = {(x.id, why) for x in scorer.scores.values() if x.id not in failed for why in x.missing}
    for why, count in sorted(Counter(why for _, why in gaps if why not in causes).items()):
        yield f"A mean leaves out {counted(count, 'recording')}. {why}"
