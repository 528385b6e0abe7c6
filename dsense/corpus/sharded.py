"""A shard, or a folder that holds shards and no loose audio, as a corpus."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from dsense.corpus.base import Corpus, CorpusFormat, CorpusSource, Recording
from dsense.corpus.manifests import json_columns
from dsense.corpus.shards.base import Record, Shard
from dsense.corpus.shards.finding import shards_among, shards_at
from dsense.errors import AudioError, Failure


class Sharded(CorpusFormat):
    """`read` gives only the shards. `with_records` lists what is in them."""

    def recognises(self) -> bool:
        self._shards = shards_in(self.source)
        return bool(self._shards)

    def read(self) -> Corpus:
        if self.source.is_file:
            return Corpus(self.path, [], shards=self._shards)
        folder = self.source.folder
        notes = folder.notes_without(path for shard in self._shards for path in shard.files)
        return Corpus(self.path, [], folder.rejected, notes=notes, shards=self._shards)


def shards_in(source: CorpusSource) -> list[Shard]:
    """None count if there is loose audio beside them, since they may be only its backup."""
    if source.is_file:
        return list(shards_at([source.path]).values())
    return [] if source.folder.has_audio else shards_among(source.path, source.folder.others)


def with_records(corpus: Corpus) -> Corpus:
    """List the records of the shards. An id that several shards use gets the shard's name too."""
    found, rejected = list[tuple[Shard, Recording]](), list(corpus.rejected)
    for shard in corpus.shards:
        try:
            for each in shard.records():
                if isinstance(each, Failure):
                    rejected.append(each)
                else:
                    found.append((shard, recording_of(shard, each)))
        except (AudioError, OSError) as error:
            rejected.append(Failure.of(shard.path.name, error))
    uses = Counter(each.id for _, each in found)
    names = shard_names(corpus.source, corpus.shards)
    recordings = [
        replace(each, id=f"{names[shard]}/{each.id}") if uses[each.id] > 1 else each
        for shard, each in found
    ]
    return replace(corpus, recordings=recordings, rejected=rejected)


def recording_of(shard: Shard, record: Record) -> Recording:
    clean, columns = record.clean, json_columns(record.labels, ("id", "noisy", "clean"))
    if "speaker_id" in columns:
        columns.setdefault("speaker", columns["speaker_id"])
    noisy = shard.location(record.noisy)
    return Recording(record.id, noisy, shard.location(clean) if clean else None, columns)


def shard_names(root: Path, shards: list[Shard]) -> dict[Shard, str]:
    """Each one's path below `root`, without its suffix unless two would then share a name."""
    prefix = f"{root}".rstrip("/") + "/"
    paths = {
        x: x.path.name if root in x.files else f"{x.path}".removeprefix(prefix).replace("://", "/")
        for x in shards
    }
    stems = {x: path.removesuffix(x.path.name) + x.stem for x, path in paths.items()}
    uses = Counter(stems.values())
    return {x: stem if uses[stem] == 1 else paths[x] for x, stem in stems.items()}
