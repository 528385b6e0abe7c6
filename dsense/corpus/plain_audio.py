"""Audio that has no manifest."""

from dsense.audio.locations import Location
from dsense.corpus.base import Corpus, CorpusFormat, Recording


class PlainAudio(CorpusFormat):
    """One audio file, or a folder of them."""

    def recognises(self) -> bool:
        return not self.source.is_manifest

    def read(self) -> Corpus:
        folder = self.source.folder
        recordings = [Recording(id, Location(path)) for id, path in folder.files.items()]
        return Corpus(self.path, recordings, folder.rejected, notes=folder.notes)
