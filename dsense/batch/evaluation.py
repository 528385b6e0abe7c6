"""What `score` and `run` share: their options for scoring, and the way from scores to a report."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from dsense.batch.cluster import Cluster
from dsense.batch.listening import excerpts
from dsense.batch.scoring import Scorer
from dsense.batch.signals import Setup
from dsense.batch.versions import Versions
from dsense.errors import DsenseError, Failure
from dsense.manifests.corpus import Corpus
from dsense.outcome import Outcome, counted, tally
from dsense.outputs import OutputFolder
from dsense.places import PathLike, as_path
from dsense.report.files import PAGE, write_reports
from dsense.report.page import Report, RunDetails
from dsense.report.reproduction import Reproduction
from dsense.scores.choice import chosen_metrics, word_errors
from dsense.scores.findings import Findings
from dsense.scores.requirements import Requirement
from dsense.scores.summary import Origin, Scoreboard
from dsense.scores.word_errors import language_of
from dsense.settings import Words, listed, unknown
from dsense.tables import column_name

DEFAULT_CLIPS, _MOST_CLIPS = 10, 40

_USUAL_GROUPS = ("snr_db", "snr", "noise_type")
_TRANSCRIPTS = ("transcript", "transcription", "text", "sentence")
_LANGUAGES = ("language", "lang", "locale")


class Evaluation:
    """Refuses, before any work, what cannot be measured on `corpus`."""

    def __init__(
        self,
        corpus: Corpus,
        *,
        has_input: bool,
        metrics: Words,
        asr: PathLike | None,
        asr_command: str | None,
        language: str | None,
        by: Words,
        require: Words,
        clips: int,
    ) -> None:
        self._corpus, self._clips = corpus, clips
        if not 0 <= clips <= _MOST_CLIPS:
            raise DsenseError(f"--clips must be from 0 to {_MOST_CLIPS}, not {clips}.")
        self._columns = {each.id: each.columns for each in corpus.recordings}
        known = list(dict.fromkeys(name for each in self._columns.values() for name in each))
        self._asked_groups = [column_name(each) for each in listed(by)]
        if strangers := [each for each in self._asked_groups if each not in known]:
            why = unknown("column", strangers[0], known) if known else "it has no columns."
            raise DsenseError(f"--by {strangers[0]}: in {corpus.source}, {why}")
        self._groups = [*self._asked_groups, *(each for each in _USUAL_GROUPS if each in known)]

        self._requirements = [Requirement.parse(each) for each in listed(require)]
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
        self._metrics = chosen_metrics(listed(metrics), required, words, has_clean=corpus.has_clean)
        self._options = {
            "--metric": listed(metrics),
            "--asr": asr,
            "--asr-command": asr_command and "COMMAND",  # it may hold a secret
            "--language": language,
            "--by": listed(by),
            "--require": listed(require),
            "--clips": None if clips == DEFAULT_CLIPS else clips,
        }

    def scorer(self, cluster: Cluster, folder: OutputFolder | None) -> Scorer:
        """Ask while `folder` is held."""
        return Scorer(
            cluster, self._metrics, self._transcripts, folder.kept_scores if folder else None
        )

    def findings(
        self,
        scorer: Scorer,
        recordings: Sequence[Versions],
        systems: Sequence[str],
        candidates: Sequence[str],
        members: Sequence[str] | None = None,
    ) -> Findings:
        origins = {
            each.id: Origin(own.get("speaker", ""), own.get("speech") or each.likeness)
            for each in recordings
            for own in [self._columns[each.id]]
        }
        board = Scoreboard(scorer.scores.values(), systems, origins)
        cells = {x: [self._columns[id].get(x, "") for id in board.ids] for x in self._groups}
        return Findings(board, candidates, members, cells)

    def outcome(
        self,
        scorer: Scorer,
        findings: Findings,
        judged: Iterable[str],
        failures: Iterable[Failure],
        folder: OutputFolder | None,
    ) -> Outcome:
        """Each of the `judged` systems has to meet the requirements."""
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

    def reproduction(
        self, words: Sequence[object], paths: Mapping[str, PathLike | None], allow_commands: bool
    ) -> Reproduction:
        """Of a command with those `words`, options that are `paths`, and our own options."""
        options = {name: as_path(x).absolute() for name, x in paths.items() if x is not None}
        flags = {"--allow-commands": allow_commands}
        return Reproduction.of(words, {**options, **flags, **self._options}, self._metrics)

    def report(
        self,
        cluster: Cluster,
        folder: OutputFolder,
        outcome: Outcome,
        scorer: Scorer,
        findings: Findings,
        recordings: Sequence[Versions],
        reproduction: Reproduction,
        setup: Setup | None = None,
        details: RunDetails | None = None,
    ) -> None:
        report = Report(
            outcome,
            findings,
            scorer.scores,
            excerpts(cluster, findings, recordings, self._clips, setup),
            self._transcripts,
            reproduction,
            details,
        )
        write_reports(folder, report, self._corpus)

    def _first_of(self, names: Sequence[str]) -> dict[str, str]:
        """By id, the first of those columns' cells that is filled in."""
        cells = {id: next(filter(None, map(x.get, names)), "") for id, x in self._columns.items()}
        return {id: cell for id, cell in cells.items() if cell}

    def _language(self, given: str | None) -> str:
        named = [given] if given else self._first_of(_LANGUAGES).values()
        return language_of(named, self._transcripts.values())


def _gap_notes(scorer: Scorer, failed: set[str]) -> Iterator[str]:
    causes = {each.cause for each in scorer.failures}
    gaps = {(x.id, why) for x in scorer.scores.values() if x.id not in failed for why in x.missing}
    for why, count in sorted(Counter(why for _, why in gaps if why not in causes).items()):
        yield f"{counted(count, 'recording')} left out of a mean. {why}"
