"""What `score` and `run` share: their options for scoring, and the way from scores to a report."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from dsense.cluster.cluster import ClusterOptions
from dsense.corpus.base import Corpus
from dsense.errors import DsenseError, Failure
from dsense.evaluation.excerpts import excerpts
from dsense.evaluation.findings import Findings
from dsense.evaluation.requirements import Requirement
from dsense.evaluation.scorer import Scorer
from dsense.evaluation.summary import Origin, Scoreboard
from dsense.evaluation.system_outputs import SystemOutputs
from dsense.fs.paths import PathLike, as_path
from dsense.fs.record import OutputFolder
from dsense.fs.tables import column_name
from dsense.jobs.session import Session
from dsense.metrics.choice import chosen_metrics, word_errors
from dsense.metrics.word_errors import language_of
from dsense.model import Model
from dsense.outcome import Outcome, counted, tally
from dsense.report.files import PAGE, REPORT_FILES, write_reports
from dsense.report.page import Report, RunDetails
from dsense.report.reproduction import Reproduction
from dsense.settings import Words, listed, unknown

DEFAULT_CLIPS, _MOST_CLIPS = 10, 40

_USUAL_GROUPS = ("snr_db", "snr", "noise_type")
_TRANSCRIPTS = ("transcript", "transcription", "text", "sentence")
_LANGUAGES = ("language", "lang", "locale")


class ScoreOptions(ClusterOptions, total=False):
    """`metrics` names what to measure. `asr` or `asr_command` adds the word error rate, in that
    `language`. `by` names columns that group the results. A system that misses what we `require` is
    a failure. The report plays so many `clips`."""

    metrics: Words
    asr: PathLike | None
    asr_command: str | None
    language: str | None
    by: Words
    require: Words
    clips: int


class Evaluation:
    """One job that scores `corpus`, and leaves its report in `folder`.

    Making it refuses what cannot be measured. Call `start`, measure, `conclude` and `report`.
    `where` has the options that are not for scoring.
    """

    def __init__(
        self, corpus: Corpus, folder: OutputFolder | None, options: ScoreOptions, *, has_input: bool
    ) -> None:
        self._corpus, self._folder, self.where = corpus, folder, dict[str, Any](options)
        metrics, by, require = (listed(self.where.pop(x, ())) for x in ("metrics", "by", "require"))
        asr, asr_command, language = (
            self.where.pop(x, None) for x in ("asr", "asr_command", "language")
        )
        self._clips = clips = self.where.pop("clips", DEFAULT_CLIPS)
        if not 0 <= clips <= _MOST_CLIPS:
            raise DsenseError(f"--clips must be from 0 to {_MOST_CLIPS}, not {clips}.")
        self.columns = {each.id: each.columns for each in corpus.recordings}
        known = list(dict.fromkeys(name for each in self.columns.values() for name in each))
        self._asked_groups = [column_name(each) for each in by]
        if strangers := [each for each in self._asked_groups if each not in known]:
            why = unknown("column", strangers[0], known) if known else "it has no columns."
            raise DsenseError(f"--by {strangers[0]}: in {corpus.source}, {why}")
        self._groups = [*self._asked_groups, *(each for each in _USUAL_GROUPS if each in known)]

        self._requirements = [Requirement.parse(each) for each in require]
        if not has_input and (relative := [x.text for x in self._requirements if x.is_gain]):
            raise DsenseError(f"--require {relative[0]}: give the untouched audio with --input.")
        self._transcripts = self._first_of(_TRANSCRIPTS)
        has_recogniser = bool(asr or asr_command)
        if has_recogniser and not self._transcripts:
            raise DsenseError(
                f"{corpus.source}: has no transcripts. Give a manifest with a column named "
                f"transcript or text."
            )
        code = self._language(language) if has_recogniser else ""
        words = word_errors(os.fspath(asr or ""), asr_command, code)
        required = [each.column for each in self._requirements]
        self._metrics = chosen_metrics(metrics, required, words, has_clean=corpus.has_clean)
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
        """Call it while the folder is `writing`."""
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
        board = Scoreboard(scorer.scores.values(), systems, origins)
        cells = {x: [self.columns[id].get(x, "") for id in board.ids] for x in self._groups}
        self._findings = findings = Findings(board, judged, members, cells)
        ids, scores = findings.board.ids, scorer.scores.values()
        failed = {each.id for each in scorer.failures}
        # A pair with no score at all is a bad pair. A transcript may rightly have no words.
        unscored = [
            x for x in scores if not x.values and x.id not in failed and self._corpus.has_clean
        ]
        unmet = (
            each.failure(system, findings.lines.get(system, {}))
            for system in judged
            for each in self._requirements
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
            notes=list(_gap_notes(scorer, {each.id for each in unscored})),
            systems=findings.lines,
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
    ) -> None:
        """Write the files. The command had those `words`, and options that are `paths`."""
        if not self._folder:
            return
        given = {name: as_path(x).absolute() for name, x in paths.items() if x is not None}
        options = {**given, "--allow-commands": allow_commands, **self._options}
        command, findings = Reproduction.of(words, options, self._metrics), self._findings
        clips = excerpts(self._session, findings, self._recordings, self._clips, model)
        scores, transcripts = self.scorer.scores, self._transcripts
        report = Report(outcome, findings, scores, clips, transcripts, command, details)
        write_reports(self._folder, report, self._corpus)

    def _first_of(self, names: Sequence[str]) -> dict[str, str]:
        """By id, the first of those columns' cells that is filled in."""
        cells = {id: next(filter(None, map(x.get, names)), "") for id, x in self.columns.items()}
        return {id: cell for id, cell in cells.items() if cell}

    def _language(self, given: str | None) -> str:
        named = [given] if given else self._first_of(_LANGUAGES).values()
        return language_of(named, self._transcripts.values())


def _gap_notes(scorer: Scorer, failed: set[str]) -> Iterator[str]:
    causes = {each.cause for each in scorer.failures}
    gaps = {(x.id, why) for x in scorer.scores.values() if x.id not in failed for why in x.missing}
    for why, count in sorted(Counter(why for _, why in gaps if why not in causes).items()):
        yield f"{counted(count, 'recording')} left out of a mean. {why}"
