"""Telling shards by their names, and finding the audio that a manifest names inside them."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from dsense.corpus.shards import parquet, shar, tar
from dsense.corpus.shards.base import Record, Shard
from dsense.errors import AudioError, Failure

_REFERENCE = re.compile(r"(.*?\.(?:tar|tar\.gz|tgz|parquet))#(.+)", re.IGNORECASE | re.DOTALL)


def shards_among(root: Path, names: Iterable[str]) -> list[Shard]:
    """The shards that the files with these `names` below `root` make up."""
    sets, rest, shards = defaultdict[object, dict[tuple, str]](dict), set(names), list[Shard]()
    for name in sorted(rest):
        folder, own = posixpath.split(name)
        if found := shar.FILE_NAME.fullmatch(own):
            sets[folder, found["stem"]][found["field"], found["form"]] = name
    for files in sets.values():
        if (shar.CUTS, "jsonl") in files and (shar.RECORDING, "tar") in files:
            rest.difference_update(files.values())
            path = root / files.pop((shar.RECORDING, "tar"))
            shards.append(shar.SharShard(path, tuple(root / name for name in files.values())))
    shards += (tar.TarShard(root / name) for name in rest if tar.SUFFIX.search(name))
    shards += (parquet.ParquetShard(root / name) for name in rest if parquet.SUFFIX.search(name))
    return sorted(shards, key=lambda shard: str(shard.path))


def shards_at(paths: Iterable[Path]) -> dict[Path, Shard]:
    """The shard that each file is, or is a part of. Each folder is listed at most once."""
    wanted, shards = defaultdict[Path, set[str]](set), dict[Path, Shard]()
    for path in paths:
        wanted[path.parent].add(path.name)
    for folder, names in wanted.items():
        fields = {found["field"] for x in names if (found := shar.FILE_NAME.fullmatch(x))}
        may_be_shar = fields & {shar.CUTS, shar.RECORDING} and folder.is_dir()
        beside = [each.name for each in folder.iterdir()] if may_be_shar else []
        for shard in shards_among(folder, [*names, *beside]):
            shards |= {path: shard for path in shard.files if path.name in names}
    return shards


def split_reference(text: str) -> tuple[str, str]:
    """A manifest's cell as a path and, if that is a shard, the name of some audio inside it.

    >>> split_reference("in/a.tar#talk#1.wav"), split_reference("talk#1.wav")
    (('in/a.tar', 'talk#1.wav'), ('talk#1.wav', ''))
    """
    return (found[1], found[2]) if (found := _REFERENCE.fullmatch(text)) else (text, "")


def named_records(
    shard: Shard, names: Iterable[str]
) -> Iterator[tuple[str, tuple[Record, str] | AudioError]]:
    """In the shard's order, each name with its record and field, or with why it has none.

    A name is that of an audio file in the shard, or the id of a record.
    """
    wanted, damage = dict.fromkeys(names), ""
    for record in shard.records():
        if isinstance(record, Failure):
            damage = damage or f" {record.cause}"
            continue
        fields = {file.name: field for field, file in record.sounds.items()}
        for name, field in {record.id: next(iter(record.sounds)), **fields}.items():
            if name in wanted:
                del wanted[name]
                yield name, (record, field)
        if not wanted:
            return
    for name in wanted:
        yield name, AudioError(f"{shard.path}: holds no audio named {name}.{damage}")
