"""WebDataset's tar files. A record is the files whose names agree up to the first dot.

Only JSON and text are parsed. Links are never followed.
"""

import itertools
import json
import os
import posixpath
import re
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dsense.corpus.shards.base import (
    Ids,
    Record,
    Shard,
    audio_suffix,
    by_rank,
    is_named_as_input,
    renamed,
)
from dsense.errors import DsenseError, Failure
from dsense.fs.packed import ByteRange, PackedFile, Window, packing_stamp

SUFFIX = re.compile(r"\.(tar|tar\.gz|tgz)$", re.IGNORECASE)
_FIELD = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)", re.DOTALL)
_NOT_A_RECORD = re.compile(r"(^|/)(__\w+__/|__MACOSX/|(README|LICEN[CS]E)\.(md|txt)$)")
_TEXT_SUFFIXES = ("txt", "text", "transcript", "cls", "lab")
_MOST_LABEL_BYTES = 16 << 20
_GROUPS_TRIED = 8


class Sidecar(NamedTuple):
    """A file of JSON or text, and the `labels` that it gave. If it `is_spread`, each key is one."""

    file: PackedFile
    labels: Mapping[str, Any]
    is_spread: bool = False


class Original(NamedTuple):
    """The `key` that the record `id` had, and its sidecars by field."""

    id: str
    key: str
    sidecars: Mapping[str, Sidecar]


class _Group(NamedTuple):
    """The `files` of one `key`, by field."""

    key: str
    files: dict[str, PackedFile]


class TarShard(Shard):
    kind, file_type = "tar", ByteRange

    @property
    def stem(self) -> str:
        return SUFFIX.sub("", self.path.name)

    def _records(self, ids: Ids) -> Iterator[Record | Failure]:
        """A shard whose first files have no partners beside them is listed before it is read."""
        groups = _neighbours(self.path)
        first = list(itertools.islice(groups, _GROUPS_TRIED))
        groups = itertools.chain(first, groups)
        is_scattered = any(isinstance(x, _Group) and len(x.files) == 1 for x in first)
        for each in _gathered(groups) if is_scattered else groups:
            if isinstance(each, Exception):
                yield self.damage(each)
            else:
                yield from self._of_group(*each, ids)

    def _of_group(
        self, whole_key: str, group: Mapping[str, PackedFile], ids: Ids
    ) -> Iterator[Record | Failure]:
        for key, files in _by_dotted_key(whole_key, group).items():
            if not any(map(audio_suffix, files)):
                cause = (
                    f"{self.path}: the record {key} has no audio file. If that is elsewhere in "
                    f"the shard, pack the shard again with `tar --sort=name`."
                )
                yield Failure(key, cause)
                continue
            files = renamed(files, id := ids.new(key))
            sounds, sidecars = by_rank(x for x in files.items() if x[1].suffix), _sidecars(files)
            labels = {name: x for each in sidecars.values() for name, x in each.labels.items()}
            blobs = {name: x for name, x in files.items() if not (x.suffix or name in sidecars)}
            kept_key = key if key.removeprefix("./") == id else id
            yield Record(id, sounds, labels, blobs, Original(id, kept_key, sidecars))


def members(path: Path) -> Iterator[ByteRange | Exception]:
    """The plain files of a tar file in turn, and an error for each that cannot be read.

    If the tar file is cut off, the last one that is given may be too, and an error follows it.
    """
    stamp, end = packing_stamp(path), 0

    def is_blank(start: int, stop: int) -> bool:
        window = Window(path, stamp, start, stop - start)
        return not any(x.strip(b"\0") for x in iter(lambda: window.read(1 << 20), b""))

    for member in _headers(Window(path, stamp)):
        # Only the first header may follow something else: the comment that `git archive` writes.
        has_gap = member.offset > end and (end or "comment" not in member.pax_headers)
        if has_gap and not is_blank(end, member.offset):
            yield ValueError(f"a file before {member.name} is lost")
        end = member.offset_data + -(-member.size // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE
        if member.isreg() and not member.issparse():
            name, start = member.name, member.offset_data
            yield ByteRange(path, stamp, name, audio_suffix(name), start, member.size)
        elif not member.isdir():
            yield DsenseError(f"{path}: {member.name} is a link or a special file. Pack a copy.")
    if not (Window(path, stamp, end).read(1) and is_blank(end, 2**62)):
        raise EOFError("it is cut off" if end else "it is not a tar file")


def _neighbours(path: Path) -> Iterator[_Group | Exception]:
    """Each run of files with one key, as WebDataset groups them, and each error."""
    group = _Group("", {})
    try:
        for file in members(path):
            if isinstance(file, Exception):
                yield file
            elif not _NOT_A_RECORD.search(file.name) and (found := _FIELD.fullmatch(file.name)):
                key, field = found.groups()
                if key != group.key or field in group.files:
                    yield from [group] if group.files else ()
                    group = _Group(key, {})
                group.files[field] = file
    except EOFError as error:
        yield EOFError(f"{error}, at the record {group.key}") if group.key else error
    else:
        yield from [group] if group.files else ()


def _gathered(groups: Iterable[_Group | Exception]) -> list[_Group | Exception]:
    """Join the groups of one key, unless they share a field. Then the key is used twice."""
    gathered, latest = list[_Group | Exception](), dict[str, _Group]()
    for each in groups:
        if isinstance(each, _Group):
            if (earlier := latest.get(each.key)) and earlier.files.keys().isdisjoint(each.files):
                earlier.files.update(each.files)
                continue
            latest[each.key] = each
        gathered.append(each)
    return gathered


def _headers(file: Window) -> Iterator[tarfile.TarInfo]:
    """Reading goes on after a damaged header, and through tar files that were joined."""
    while True:
        start = file.tell()
        try:
            with tarfile.open(fileobj=file, mode="r:", ignore_zeros=True) as tar:
                while member := tar.next():
                    tar.members.clear()  # type: ignore[attr-defined] # or it would keep them all
                    yield member
            return
        except tarfile.ReadError:
            if file.tell() <= start or not file.read(1):
                return
            file.seek(-1, os.SEEK_CUR)


def _by_dotted_key(
    key: str, group: Mapping[str, PackedFile]
) -> dict[str, Mapping[str, PackedFile]]:
    """Keys may have dots against WebDataset's rule, so that talk.1.wav and talk.2.wav are two."""
    sounds = [name for name, file in group.items() if file.suffix]
    if not sounds or any(map(is_named_as_input, sounds)):
        return {key: group}
    records: dict[str, Any] = {name.rpartition(".")[0]: {} for name in sounds}
    for name, file in group.items():
        stem = name
        while stem and stem not in records:
            stem = stem.rpartition(".")[0]
        if not stem or stem == name:
            return {key: group}
        records[stem][name[len(stem) + 1 :]] = file
    return {f"{key}.{stem}": files for stem, files in records.items()}


def _sidecars(files: Mapping[str, PackedFile]) -> dict[str, Sidecar]:
    """The keys of a JSON object become labels. Other JSON or text is one label."""
    sidecars, taken = dict[str, Sidecar](), set[str]()
    for field in sorted(files, key=lambda name: name.lower() != "json"):
        file, (name, _, suffix) = files[field], field.lower().rpartition(".")
        assert isinstance(file, ByteRange)
        if suffix not in ("json", *_TEXT_SUFFIXES) or file.size > _MOST_LABEL_BYTES:
            continue
        try:
            text = file.read_bytes().decode("utf-8-sig")
            value = json.loads(text) if suffix == "json" else text.strip()
        except (ValueError, RecursionError):
            continue  # so it is copied as it is
        if isinstance(value, dict) and taken.isdisjoint(value):
            sidecars[field] = Sidecar(file, value, is_spread=True)
        else:
            names = (name or suffix.replace("txt", "text"), field, posixpath.basename(file.name))
            sidecars[field] = Sidecar(file, {next(x for x in names if x not in taken): value})
        taken.update(sidecars[field].labels)
    return sidecars
