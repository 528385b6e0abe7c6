"""Finding what some system made of each recording."""

from pathlib import Path

from dsense.audio.locations import Location
from dsense.corpus.folders import AudioFolder
from dsense.corpus.inputs import read_corpus
from dsense.corpus.shards.finding import shard_at, shards_among
from dsense.errors import AudioError


class Outputs:
    """The audio in `root`, by id. That is an audio file, a shard, or a folder of either."""

    def __init__(self, root: Path) -> None:
        self.root, self._folder = root, AudioFolder(root)
        folder, is_file = self._folder, root.is_file()
        self._is_sharded = bool(
            shard_at(root) if is_file else not folder.files and shards_among(root, folder.others)
        )
        self.is_one_file = is_file and not self._is_sharded
        if self._is_sharded:
            corpus = read_corpus(root)
            self.rejected, self.notes = corpus.rejected, corpus.notes
            self.audio = {each.id: each.noisy for each in corpus.recordings}
        else:
            self.rejected, self.notes = folder.rejected, folder.notes
            self.audio = {id: Location(path) for id, path in folder.files.items()}

    def counterpart(self, id: str) -> Location:
        if not self._is_sharded:
            return Location(self._folder.counterpart(id))
        if id not in self.audio:
            raise AudioError(f"{self.root}: mismatched; it has no record for {id}. Add it.")
        return self.audio[id]
