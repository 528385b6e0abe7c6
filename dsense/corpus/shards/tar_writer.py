"""Writing WebDataset's tar files."""

import gzip
import io
import posixpath
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from dsense.corpus.shards.base import Ids, Record, audio_suffix
from dsense.corpus.shards.tar import Sidecar
from dsense.corpus.shards.writing import MAIN_SOUND, ShardWriter, as_json, suffix_of, unused
from dsense.fs.packed import PackedFile

Content = PackedFile | bytes


class TarWriter(ShardWriter):
    def names(self, stem: str) -> list[str]:
        return [stem + self._suffix]

    @contextmanager
    def opened(self, paths: Sequence[Path]) -> Iterator[Callable[[Record], None]]:
        keys = Ids()
        with opened_tar(paths[0], is_gzipped=self._suffix.lower().endswith("gz")) as tar:
            yield lambda record: add_files([(tar, *x) for x in _files(record, keys).items()])

    @property
    def _suffix(self) -> str:
        return self.source.path.name.removeprefix(self.source.stem) if self.source else ".tar"


@contextmanager
def opened_tar(path: Path, *, is_gzipped: bool = False) -> Iterator[tarfile.TarFile]:
    with (
        path.open("wb") as file,
        gzip_writer(file) if is_gzipped else nullcontext(file) as raw,
        tarfile.open(fileobj=raw, mode="w") as tar,
    ):
        yield tar


def gzip_writer(file: IO[bytes]) -> Any:
    """With no time or name in it, so the same content gives the same bytes. Audio hardly shrinks,
    so the fastest level is enough."""
    return gzip.GzipFile("", "wb", 1, file, mtime=0)


def add_files(files: Sequence[tuple[tarfile.TarFile, str, Content]]) -> None:
    """All are opened first, so that one that cannot be read leaves no part of a record behind."""
    with ExitStack() as held:
        streams = [
            io.BytesIO(x) if isinstance(x, bytes) else held.enter_context(x.open())
            for *_, x in files
        ]
        for (tar, name, _), stream in zip(files, streams, strict=True):
            member = tarfile.TarInfo(name)
            member.size = stream.seek(0, io.SEEK_END)
            stream.seek(0)
            tar.addfile(member, stream)
            tar.members.clear()  # type: ignore[attr-defined] # or it would keep them all


def _files(record: Record, keys: Ids) -> dict[str, Content]:
    """By name. A new key has no dots, since WebDataset ends a key at the first one."""
    folder, name = posixpath.split(record.id)
    key, original = keys.new(posixpath.join(folder, name.replace(".", "_"))), record.original
    key = original.key if original and original.id == record.id else key
    fields = [(_with_suffix(field, file), file) for field, file in record.sounds.items()]
    sidecars = _sidecars(record.labels, original.sidecars if original else {})
    files = dict[str, Content]()
    for field, content in (*fields, *record.blobs.items(), *sidecars.items()):
        files[unused(field.replace("/", "_"), files, "other.")] = content
    return {f"{key}.{field}": content for field, content in files.items()}


def _with_suffix(field: str, file: PackedFile) -> str:
    """A field's name ends in its format."""
    if (suffix := suffix_of(file)) == audio_suffix(field):
        return field
    name = field.rpartition(".")[0] if audio_suffix(field) else "" if field == MAIN_SOUND else field
    return (name + suffix).removeprefix(".")


def _sidecars(labels: Mapping[str, Any], olds: Mapping[str, Sidecar]) -> dict[str, Content]:
    """Each label goes back into its file, and new ones go into the JSON object.

    A file whose labels are all unchanged is copied as it is.
    """
    placed = {name for each in olds.values() for name in each.labels}
    new = {name: x for name, x in labels.items() if name not in placed and x is not None}
    files: dict[str, Content] = {name: x for name, x in new.items() if isinstance(x, bytes)}
    new = {name: x for name, x in new.items() if name not in files}
    for field, old in olds.items():
        own = {name: labels[name] for name in old.labels if name in labels}
        if old.is_spread:
            own, new = own | new, {}
        if own == old.labels:
            files[field] = old.file
        elif old.is_spread:
            files[field] = as_json(own)
        elif own:
            [value] = own.values()
            files[field] = as_json(value) if field.endswith("json") else str(value).encode()
    return files | ({unused("json", files, "other."): as_json(new)} if new else {})
