"""Finding what some system made of each recording."""

from pathlib import Path

from dsense.audio.locations import Location
from dsense.corpus.base import CorpusSource
from dsense.corpus.inputs import read_corpus
from dsense.corpus.sharded import shard_names, shards_in
from dsense.errors import AudioError


class Outputs:
    """The audio in `root`, by id. That is an audio file, a shard, or a folder of either."""

    def __init__(self, root: Path) -> None:
        source = CorpusSource(root)
        self.root, self._folder, self._is_sharded = root, source.folder, bool(shards_in(source))
        self.is_one_file, folder = source.is_file and not self._is_sharded, source.folder
        if self._is_sharded:
            corpus = read_corpus(root)
            self.rejected, self.notes = corpus.rejected, corpus.notes
            self.audio = {each.id: each.noisy for each in corpus.recordings}
            # Where the input's shards share a key, these may not, if `--where` dropped the rest.
            names = {x.path: name for x, name in shard_names(corpus.source, corpus.shards).items()}
            self._by_id = {f"{names[x.path]}/{id}": x for id, x in self.audio.items()} | self.audio
        else:
            self.rejected, self.notes = folder.rejected, folder.notes
            self.audio = {id: Location(path) for id, path in folder.files.items()}

    def counterpart(self, id: str) -> Location:
        if not self._is_sharded:
            return Location(self._folder.counterpart(id))
        if id not in self._by_id:
            raise AudioError(f"{self.root}: mismatched; it has no record for {id}. Add it.")
        return self._by_id[id]
