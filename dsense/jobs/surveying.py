"""Surveying a corpus into an output folder: what is due, measuring it, and the two files."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dsense.audio.blocks import Block, blocks_of
from dsense.audio.files import AudioFile
from dsense.corpus.base import Corpus, Recording
from dsense.corpus.listing import Listing
from dsense.corpus.spreadsheet import cells_of
from dsense.errors import Failure
from dsense.evaluation.excerpts import Excerpt, Sound
from dsense.evaluation.survey import Measures, Totals, survey_key
from dsense.evaluation.triage import Census, Example
from dsense.fs.content import digest, encoded
from dsense.fs.journal import Journal
from dsense.fs.locks import require_held
from dsense.fs.record import OutputFolder
from dsense.fs.spill import DiskDict
from dsense.fs.tables import csv_text, joined_tables
from dsense.jobs.session import Session, WrongDurations
from dsense.jobs.survey_work import cut_clip, survey_block
from dsense.jobs.tally import some, write_failures
from dsense.model import Model
from dsense.outcome import Outcome, counted, tally
from dsense.report.clips import clips_within_budget
from dsense.report.common import PAGE
from dsense.report.survey_page import SurveyReport

TABLE = "survey.csv"


class _Row(NamedTuple):
    """A recording that can be read. `duration` is its column of that name, if any."""

    id: str
    key: str  # of its measures in the journal
    cells: dict[str, object]
    duration: str | None


class Survey:
    """One job that surveys a corpus. Making it refuses to replace any file that is not its own.

    Call `measure` and then `finish`, while the folder is `writing`.
    """

    def __init__(self, listing: Listing, folder: OutputFolder, model: Model) -> None:
        self._listing, self._folder, self._model = listing, folder, model
        self._journal, self._recipe = (
            Journal(folder.state / "survey.jsonl"),
            digest(survey_key(model)),
        )
        self._rows, self._wrong_durations = DiskDict(), WrongDurations()
        self._failures, self._failed = list[Failure](), list[Recording]()
        self._n_done, self._seconds = 0, 0.0
        folder.inputs += (path for each in listing.partitions for path in each.read().files())
        folder.require_free([TABLE, PAGE])

    def measure(self, session: Session) -> None:
        """Measure each recording, unless the folder's journal has its up-to-date measures."""
        self._journal.compact()
        numbers = range(len(self._listing.partitions))
        n_blocks = [self._check(session, n) for n in session.one_by_one("Checking files", numbers)]
        waiting, totals = dict[str, tuple[Recording, AudioFile]](), defaultdict[str, dict](dict)

        def tasks() -> Iterator[tuple[str, Block]]:
            """Each block may go to another worker."""
            for number in itertools.compress(numbers, n_blocks):
                corpus = self._listing.partitions[number].read()
                with session.within_step():
                    readable = self._readable(session, corpus)
                self._note_rows(number, readable)  # a file may have changed since it was checked
                due = self._due(readable)
                if len(numbers) > 1:
                    session.forget()
                waiting.update((each.id, (each, audio)) for each, audio in due)
                yield from ((each.id, block) for each, audio in due for block in blocks_of(audio))

        for batch in session.map_batches(
            "Surveying", survey_block, tasks(), self._model, count=sum(n_blocks), seconds=_work
        ):
            finished = []
            for (id, block), result in batch:
                totals[id][block.index] = result
                if len(totals[id]) < len(blocks_of(block.audio)):
                    continue
                (recording, audio), parts = (
                    waiting.pop(id),
                    [x for _, x in sorted(totals.pop(id).items())],
                )
                if errors := [each for each in parts if isinstance(each, Exception)]:
                    self._fail(recording, errors[0])
                else:
                    finished.append((id, audio, sum(parts, Totals()).measures(audio.rate_hz)))
            self._remember(finished)

    def finish(self, session: Session, n_clips: int, command: str) -> Outcome:
        """Write the table, the list of failures and the report."""
        folder, failures, census, unnamed = self._folder, sorted({*self._failures}), Census(), []
        columns, n_surveyed = set[str](), 0
        for row, measures in itertools.chain.from_iterable(self._surveyed()):
            census.add(row.id, measures)
            columns.update(row.cells)
            unnamed += [] if row.cells else [row.id]
            n_surveyed += 1
        tables = DiskDict((f"{n:09}", _table(x, columns)) for n, x in enumerate(self._surveyed()))
        folder.write(TABLE, joined_tables(TABLE, lambda: map(encoded, tables.values())))
        failures_path = write_failures(folder, Corpus(self._listing.source, self._failed), failures)
        examples = census.examples(n_clips)
        clips = clips_within_budget(self._excerpts(session, examples))
        notes = [*self._listing.notes, *self._wrong_durations.notes]
        if unnamed:
            notes.append(
                f"{TABLE} names no audio for {counted(len(unnamed), 'recording')} with a file for "
                f"each channel: {some(unnamed)}. To enhance those, use the original manifest."
            )
        report = SurveyReport(
            folder.root / TABLE, census, examples, clips, failures, notes, command
        )
        folder.write(PAGE, report.page())
        n_reused = n_surveyed - self._n_done
        return Outcome(
            message=f"{tally('Surveyed', self._n_done, 'recording', n_reused)} into "
            f"{folder.root / TABLE}. The report is {folder.root / PAGE}",
            verdict=report.verdict,
            output=folder.root,
            done=self._n_done,
            reused=n_reused,
            hours=self._seconds / 3600,
            failures=failures,
            notes=[
                *notes,
                *([f"{failures_path} lists what failed and why."] if failures_path else []),
                *report.advice,
            ],
            facts=report.facts(),
        )

    def _check(self, session: Session, number: int) -> int:
        """Note a partition's rows and failures. Returns the number of blocks that are due."""
        corpus = self._listing.partitions[number].read()
        readable = self._readable(session, corpus)
        self._failures += corpus.rejected
        self._failed += corpus.refused
        self._wrong_durations = self._wrong_durations.plus(
            session.wrong_durations(corpus.recordings)
        )
        self._note_rows(number, readable)
        due = self._due(readable)
        self._remember([(x.id, audio, Measures(0.0)) for x, audio in due if not audio.n_samples])
        return sum(len(blocks_of(audio)) for _, audio in due)

    def _readable(self, session: Session, corpus: Corpus) -> list[tuple[Recording, AudioFile]]:
        session.probe((each.noisy for each in corpus.recordings), self._folder)
        readable = []
        for recording in corpus.recordings:
            try:
                readable.append((recording, session.audio(recording.noisy, allow_empty=True)))
            except Exception as error:
                self._fail(recording, error)
        return readable

    def _note_rows(self, number: int, readable: list[tuple[Recording, AudioFile]]) -> None:
        self._rows[f"{number:09}"] = [
            _Row(each.id, self._key(audio), cells_of(each), each.columns.get("duration"))
            for each, audio in readable
        ]

    def _due(
        self, readable: list[tuple[Recording, AudioFile]]
    ) -> list[tuple[Recording, AudioFile]]:
        return [
            (x, audio) for x, audio in readable if not self._journal.find(x.id, self._key(audio))
        ]

    def _key(self, audio: AudioFile) -> str:
        return digest(self._recipe, audio.digest)

    def _fail(self, recording: Recording, error: Exception) -> None:
        self._failures.append(Failure.of(recording.id, error))
        self._failed.append(recording)

    def _remember(self, finished: Sequence[tuple[str, AudioFile, Measures]]) -> None:
        self._n_done += len(finished)
        self._seconds += sum(measures.seconds for *_, measures in finished)
        require_held()
        self._journal.add([[id, self._key(audio), *measures] for id, audio, measures in finished])

    def _surveyed(self) -> Iterator[list[tuple[_Row, Measures]]]:
        """By partition."""
        for rows in self._rows.values():
            found = ((row, self._journal.find(row.id, row.key)) for row in map(_Row._make, rows))
            yield [(row, Measures(*known)) for row, known in found if known]

    def _excerpts(self, session: Session, examples: Mapping[str, Example]) -> list[Excerpt]:
        wanted, found = list[Recording](), {}
        for partition, rows in zip(self._listing.partitions, self._rows.values(), strict=True):
            if any(id in examples for id, *_ in rows):
                wanted += (each for each in partition.read().recordings if each.id in examples)
        readable = self._readable(session, Corpus(self._listing.source, wanted))
        tasks = [(each.id, audio, examples[each.id].is_first) for each, audio in readable]
        for (id, audio, _), result in session.map_items(
            "Cutting clips", cut_clip, tasks, self._model
        ):
            # A file that has changed since it was measured is no reason to lose the report.
            if not isinstance(result, Exception):
                start, versions = result
                sounds = [Sound(*each, audio.rate_hz) for each in versions.items()]
                found[id] = Excerpt(id, "typical", start, audio.seconds, sounds)
        return [found[id] for id in examples if id in found]


def _work(task: tuple[str, Block]) -> float:
    """Seconds of audio, counting each channel."""
    audio = task[1].audio
    return task[1].count_samples(audio.rate_hz) / audio.rate_hz * audio.n_channels


def _table(surveyed: list[tuple[_Row, Measures]], columns: set[str]) -> str:
    """A part of survey.csv. Any of the `columns` that is named as a measure gets a prefix."""
    renamed, rows = {}, []
    for name in columns.intersection(Measures._fields):
        renamed[name] = name
        while renamed[name] in columns:
            renamed[name] = f"manifest_{renamed[name]}"
    for row, measures in surveyed:
        cells = {renamed.get(name, name): cell for name, cell in row.cells.items()}
        if row.duration is not None and "offset" not in columns:  # then it selects no audio
            cells["duration"] = row.duration
        rows.append({"id": row.id, **cells, **measures._asdict()})
    return csv_text(["id", "noisy", *Measures._fields], rows)
