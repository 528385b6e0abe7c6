"""The manifest that `enhance` writes beside its audio files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dsense.audio.files import AudioFile
from dsense.audio.locations import Location, Span
from dsense.corpus.base import SIDES, Corpus, Enhanced, Recording
from dsense.corpus.pair_folders import MANIFEST_NAME
from dsense.corpus.parts import labels_of_part, part_id, with_length, with_source
from dsense.corpus.spreadsheet import cells_of
from dsense.errors import Failure
from dsense.fs.content import encoded
from dsense.fs.record import OutputFolder
from dsense.fs.tables import csv_text, joined_tables
from dsense.jobs.companions import write_companions
from dsense.jobs.export import Export, source_times
from dsense.jobs.rendering import Cut
from dsense.jobs.session import Session


class Finished(NamedTuple):
    """A recording, its decoded input, and the files that were made of it."""

    recording: Recording
    audio: AudioFile
    files: Sequence[Cut]


class Manifest:
    """Of the input's kind. With `--split` it is dsense's own CSV, whatever the input is.

    `names` has its files, and `all_names` those that it has with or without `--split`. After
    `contents`, `companions` has the other files that it needs.
    """

    def __init__(self, corpus: Corpus, export: Export, *, is_retry: bool) -> None:
        self._export, self.companions = export, set[str]()
        self._rewriter = None if export.split else corpus.rewriter
        stem = corpus.source.name.removesuffix(".gz").rpartition(".")[0] or corpus.source.name
        own_name = f"{stem}.csv" if corpus.source.is_file() else MANIFEST_NAME
        of_parts = [] if is_retry else [own_name]
        of_wholes = corpus.rewriter.manifest_names if corpus.rewriter else []
        self.names: Sequence[str] = of_parts if export.split else of_wholes
        self.all_names = [*of_parts, *of_wholes]
        self.origin = str(corpus.source.resolve()), ""

    def allows(self, id: str, audio: AudioFile) -> bool:
        """Whether a recording's entry would be right for its output."""
        has_own_rate = self._export.encoding(audio).rate_hz == audio.rate_hz
        return has_own_rate or not (self._rewriter and id in self._rewriter.tied_to_rate)

    def contents(
        self, session: Session, folder: OutputFolder, finished: Mapping[str, Finished]
    ) -> tuple[dict[str, bytes], list[Failure]]:
        """Write the companions. Returns its files by name, and the recordings that are left out."""
        if not (self.names and finished):
            return {}, []
        if not (rewriter := self._rewriter):
            rows = (row for each in finished.values() for row in self._rows(each))
            return {self.names[0]: encoded(csv_text(["id", SIDES[0]], rows))}, []
        outputs = {
            id: self._enhanced(folder.root, x.audio, x.files[0]) for id, x in finished.items()
        }
        failures = []
        if wanted := rewriter.companions(outputs):
            self.companions = {name for own in wanted.values() for name in own}
            names = {id: each.name for id, each in outputs.items()}
            failures = write_companions(session, folder, wanted, names)
        failed = {each.id for each in failures}
        outputs = {id: each for id, each in outputs.items() if id not in failed}
        return dict(rewriter.write_manifest(outputs) if outputs else {}), failures

    def write(self, folder: OutputFolder, each: Callable[[], Iterator[dict[str, bytes]]]) -> None:
        """From the `contents` of `each` partition. If all are empty, an older manifest stays."""
        if not (self.names and (first := next(filter(None, each()), None))):
            return
        folder.remove(self._rewriter.stale_names if self._rewriter else ())
        join = self._rewriter.join_manifest if self._rewriter else joined_tables
        for name in first:

            def contents(name: str = name) -> Iterator[bytes]:
                return (own[name] for own in each() if name in own)

            folder.write(name, join(name, contents), self.origin)

    def _enhanced(self, root: Path, audio: AudioFile, file: Cut) -> Enhanced:
        n_samples = self._export.count_samples(audio, file.start, file.stop)
        return Enhanced(root, file.name, self._export.encoding(audio).rate_hz, n_samples)

    def _rows(self, finished: Finished) -> Iterator[dict[str, object]]:
        """The clean side of a part is a segment of the recording's clean side."""
        recording, audio, files = finished
        is_cut = self._export.cuts(audio)
        columns = labels_of_part(recording.columns) if is_cut else recording.columns
        for number, file in enumerate(files, 1):
            output, start = self._enhanced(Path(), audio, file), file.start / audio.rate_hz
            noisy, clean = Location(Path(file.name)), recording.clean
            if clean and (is_cut or clean.span):
                span = clean.span or Span()
                span = Span((span.start_seconds or 0) + start, output.seconds, span.channels)
                noisy, clean = replace(noisy, span=Span(0, span.seconds)), replace(clean, span=span)
            times = source_times(audio, file.start, file.stop)
            labels = with_length(columns, output.n_samples, output.rate_hz)
            labels = with_source(labels, recording.id, recording.noisy.name, *times)
            id = part_id(recording.id, number) if is_cut else recording.id
            cells = cells_of(Recording(id, noisy, clean, labels))
            yield {"id": id, **cells, "duration": output.seconds}
