"""Surveying a corpus into an output folder: what is due, measuring it, and the two files."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from dsense.audio.blocks import Block, blocks_of
from dsense.audio.files import AudioFile
from dsense.corpus.base import Corpus, Recording
from dsense.corpus.spreadsheet import cells_of
from dsense.errors import Failure
from dsense.evaluation import triage
from dsense.evaluation.excerpts import Excerpt, Sound
from dsense.evaluation.survey import Measures, Totals, survey_key
from dsense.evaluation.triage import Group
from dsense.fs.content import digest
from dsense.fs.journal import Journal
from dsense.fs.locks import require_held
from dsense.fs.record import OutputFolder
from dsense.fs.tables import csv_text
from dsense.jobs.session import Session
from dsense.jobs.survey_work import cut_clip, survey_block
from dsense.jobs.tally import some, write_failures
from dsense.model import Model
from dsense.outcome import Outcome, counted, tally
from dsense.report.clips import clips_within_budget
from dsense.report.common import PAGE
from dsense.report.survey_page import SurveyReport

TABLE = "survey.csv"


class Survey:
    """One job that surveys a corpus. Making it refuses to replace any file that is not its own.

    Call `measure` and then `finish`, while the folder is `writing`.
    """

    def __init__(self, corpus: Corpus, folder: OutputFolder, model: Model) -> None:
        self.corpus, self.folder, self._model = corpus, folder, model
        self._audio, self._measures = dict[str, AudioFile](), dict[str, Measures]()
        self._failures, self._n_reused = list(corpus.rejected), 0
        self._seconds = 0.0
        folder.inputs += corpus.files()
        folder.require_free([TABLE, PAGE])

    def measure(self, session: Session) -> None:
        """Measure each recording, unless the folder's journal has its up-to-date measures."""
        session.probe((each.noisy for each in self.corpus.recordings), self.folder)
        journal, recipe = (
            Journal(self.folder.state / "survey.jsonl"),
            digest(survey_key(self._model)),
        )
        keys = {}
        for recording in self.corpus.recordings:
            try:
                audio = self._audio[recording.id] = session.audio(recording.noisy, allow_empty=True)
            except Exception as error:
                self._failures.append(Failure.of(recording.id, error))
                continue
            if known := journal.find(recording.id, key := digest(recipe, audio.digest)):
                self._measures[recording.id] = Measures(*known)
            else:
                keys[recording.id] = key
        self._n_reused = len(self._measures)
        journal.compact()
        for finished in self._measured(session, list(keys)):
            self._measures |= finished
            self._seconds += sum(each.seconds for each in finished.values())
            require_held()
            journal.add([[id, keys[id], *measures] for id, measures in finished.items()])

    def finish(self, session: Session, n_clips: int, command: str) -> Outcome:
        """Write the table, the list of failures and the report."""
        folder, failures = self.folder, sorted(self._failures)
        recordings = [each for each in self.corpus.recordings if each.id in self._measures]
        surveyed = {each.id: self._measures[each.id] for each in recordings}
        folder.write(TABLE, _table(recordings, surveyed))
        failures_path = write_failures(folder, self.corpus, failures)
        groups = triage.conditions(surveyed)
        clips = clips_within_budget(self._excerpts(session, groups, n_clips))
        notes = [*self.corpus.notes, *session.duration_notes(recordings)]
        if unnamed := [each.id for each in recordings if not cells_of(each)]:
            notes.append(
                f"{TABLE} names no audio for {counted(len(unnamed), 'recording')} with a file for "
                f"each channel: {some(unnamed)}. To enhance those, use the original manifest."
            )
        report = SurveyReport(
            folder.root / TABLE, surveyed, groups, clips, failures, notes, command
        )
        folder.write(PAGE, report.page())
        done = len(surveyed) - self._n_reused
        return Outcome(
            message=f"{tally('Surveyed', done, 'recording', self._n_reused)} into "
            f"{folder.root / TABLE}. The report is {folder.root / PAGE}",
            verdict=report.verdict,
            output=folder.root,
            done=done,
            reused=self._n_reused,
            hours=self._seconds / 3600,
            failures=failures,
            notes=[
                *notes,
                *([f"{failures_path} lists what failed and why."] if failures_path else []),
                *report.advice,
            ],
            facts=report.facts(),
        )

    def _measured(self, session: Session, ids: list[str]) -> Iterator[dict[str, Measures]]:
        """Yield the recordings' measures as they finish. Each block may go to another worker."""
        tasks = [(id, block) for id in ids for block in blocks_of(self._audio[id])]
        n_blocks, totals = Counter(id for id, _ in tasks), defaultdict[str, dict](dict)
        yield {id: Measures(0.0) for id in ids if id not in n_blocks}
        for batch in session.map_batches(
            "Surveying", survey_block, tasks, self._model, seconds=_work
        ):
            finished = {}
            for (id, block), result in batch:
                totals[id][block.index] = result
                if len(totals[id]) < n_blocks[id]:
                    continue
                parts = [part for _, part in sorted(totals.pop(id).items())]
                if errors := [each for each in parts if isinstance(each, Exception)]:
                    self._failures.append(Failure.of(id, errors[0]))
                else:
                    finished[id] = sum(parts, Totals()).measures(block.audio.rate_hz)
            yield finished

    def _excerpts(self, session: Session, groups: list[Group], count: int) -> list[Excerpt]:
        chosen = triage.examples(groups, self._measures, count)
        tasks = [(id, self._audio[id], is_first) for id, is_first in chosen.items()]
        found = {}
        for (id, audio, _), result in session.map_items(
            "Cutting clips", cut_clip, tasks, self._model
        ):
            # A file that has changed since it was measured is no reason to lose the report.
            if not isinstance(result, Exception):
                start, versions = result
                sounds = [Sound(*each, audio.rate_hz) for each in versions.items()]
                found[id] = Excerpt(id, "typical", start, audio.seconds, sounds)
        return [found[id] for id in chosen if id in found]


def _work(task: tuple[str, Block]) -> float:
    """Seconds of audio, counting each channel."""
    audio = task[1].audio
    return task[1].count_samples(audio.rate_hz) / audio.rate_hz * audio.n_channels


def _table(recordings: list[Recording], surveyed: Mapping[str, Measures]) -> str:
    """The text of survey.csv. An input's column that is named as a measure gets a prefix."""
    rows = [{"id": each.id, **cells_of(each)} for each in recordings]
    if not any("offset" in row for row in rows):  # then a duration selects no audio
        for row, each in zip(rows, recordings, strict=True):
            row |= {name: cell for name, cell in each.columns.items() if name == "duration"}
    taken, renamed = {name for row in rows for name in row}, {}
    for name in taken.intersection(Measures._fields):
        renamed[name] = name
        while renamed[name] in taken:
            renamed[name] = f"manifest_{renamed[name]}"
    return csv_text(
        ["id", "noisy", *Measures._fields],
        (
            {renamed.get(name, name): cell for name, cell in row.items()} | measures._asdict()
            for row, measures in zip(rows, surveyed.values(), strict=True)
        ),
    )
