"""Deciding which recordings go into which output shard."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dsense.corpus.base import Corpus, Recording
from dsense.corpus.sharded import shard_names
from dsense.corpus.shards.base import Shard
from dsense.corpus.shards.finding import shards_at
from dsense.tasks.workers import batched

_MOST_FILES, _MOST_SECONDS = 1_000, 1_000  # in a shard that is made of files
_SPLIT = re.compile(r"(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?)([_0-9-][\w-]*)?")


@dataclass(frozen=True)
class Batch:
    """What the output shard `stem` is made of: the `rows` of a manifest, which name records of
    one `shard` or else files. With no `rows`, it is made of the whole shard.

    `gone` has the ids of the files that it held before, and that can no longer be read.
    """

    stem: str
    shard: Shard | None
    rows: Sequence[Recording] | None = None
    gone: Sequence[str] = ()

    def __str__(self) -> str:
        return str(self.shard.path) if self.shard else self.stem


def batches_of_shards(corpus: Corpus) -> list[Batch]:
    """One for each input shard, even if `--where` dropped all its records."""
    if not corpus.recordings:
        return [Batch(x, shard) for shard, x in shard_names(corpus.source, corpus.shards).items()]
    rows = defaultdict[Path, list[Recording]](list)
    for each in (x for x in corpus.recordings if x.noisy.inside):
        rows[each.noisy.path].append(each)
    shards, root = corpus.shards, corpus.source
    if not shards:
        named = {x.noisy.path for x in corpus.recordings + corpus.dropped if x.noisy.inside}
        shards = sorted(set(shards_at(named).values()), key=lambda shard: str(shard.path))
        root = _common_folder([shard.path for shard in shards])
    return [Batch(x, shard, rows[shard.path]) for shard, x in shard_names(root, shards).items()]


def batches_of_files(
    corpus: Corpus, seconds: Mapping[str, float], held: Mapping[str, Sequence[str] | None]
) -> Iterator[Batch]:
    """A file stays in the shard that it first went into, and new files go into new shards. So a
    corpus that grows or shrinks does not move its other files.

    `seconds` has the readable files by id. `held` has the ids in the earlier shards by stem, and
    None for another job's shard.
    """
    left = {each.id: each for each in corpus.recordings if each.id in seconds}
    known = left.keys() | {each.id for each in corpus.dropped}
    for stem, ids in held.items():
        if ids:
            rows = [left.pop(id) for id in ids if id in left]
            yield Batch(stem, None, rows, [id for id in ids if id not in known])
    splits, least = defaultdict[str, list[Recording]](list), _MOST_SECONDS / _MOST_FILES
    for each in left.values():
        splits[_split_of(each.id)].append(each)
    for split, own in splits.items():
        stems = (f"{split}files-{number:06}" for number in itertools.count())
        free = (stem for stem in stems if held.get(stem, []) == [])
        for rows in batched(own, lambda x: max(seconds[x.id], least), _MOST_SECONDS):
            yield Batch(next(free), None, rows)


def _split_of(id: str) -> str:
    """The name of the split's folder in an id, so that no shard mixes training and test audio.

    >>> [_split_of(x) for x in ("train/a", "../data/dev-clean/19/a", "latest/a", "test")]
    ['train/', 'dev-clean/', '', '']
    """
    return next((f"{x}/" for x in id.split("/")[:-1] if _SPLIT.fullmatch(x)), "")


def _common_folder(paths: Sequence[Path]) -> Path:
    """The lowest folder that holds them all. Between a disk and a bucket, that is the root."""
    folders = paths[0].parents if paths else ()
    holding = (x for x in folders if all(str(path).startswith(f"{x}/") for path in paths))
    return next(holding, Path("/"))
