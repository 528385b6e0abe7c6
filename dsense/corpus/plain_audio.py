"""Audio that has no manifest."""

from functools import partial

from dsense.audio.locations import Location
from dsense.corpus.base import Corpus, CorpusFormat, Partition, Recording
from dsense.corpus.folders import ids_of, may_share_stem
from dsense.corpus.listing import cut
from dsense.fs.content import digest
from dsense.fs.spill import DiskDict


class PlainAudio(CorpusFormat):
    """One audio file, or a folder of them."""

    def recognises(self) -> bool:
        return not self.source.is_manifest

    def read(self) -> Corpus:
        return self._corpus(list(self.source.folder.names()), is_first=True)

    def partitions(self) -> list[Partition]:
        pieces, partitions = DiskDict(), []

        def read(number: int) -> Corpus:
            return self._corpus(pieces[str(number)], is_first=not number)

        for number, names in enumerate(cut(self.source.folder.names(), str, may_share_stem)):
            pieces[str(number)] = names
            is_known = number or not self.source.folder.rejected
            key = digest(str(self.path), not number, names) if is_known else ""
            partitions.append(Partition(key, partial(read, number)))
        return partitions

    def _corpus(self, names: list[str], *, is_first: bool) -> Corpus:
        folder = self.source.folder
        recordings = [Recording(id, Location(folder.base / x)) for x, id in ids_of(names).items()]
        rejected, notes = (folder.rejected, folder.notes) if is_first else ([], [])
        return Corpus(self.path, recordings, rejected, notes=notes)
