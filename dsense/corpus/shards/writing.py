"""What the writers of all kinds of shard share."""

import base64
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from dsense.audio.encodings import Encoding
from dsense.audio.files import probe
from dsense.corpus.shards.base import Record, Shard, sound_name
from dsense.corpus.shards.layout import Layout
from dsense.fs.content import encoded
from dsense.fs.packed import PackedFile

MAIN_SOUND = "audio"
"""The field of the enhanced audio, in a record that changes its kind."""


@dataclass(frozen=True)
class NewAudio(PackedFile):
    """Audio that waits in the local file `path` to be packed."""

    rate_hz: int
    n_samples: int
    n_channels: int

    @classmethod
    def at(cls, path: Path, encoding: Encoding, n_samples: int) -> "NewAudio":
        shape = encoding.rate_hz, n_samples, encoding.channels
        return cls(path, "", path.name, encoding.suffix, *shape)

    def open(self) -> IO[bytes]:
        return self.path.open("rb")


@dataclass(frozen=True)
class ShardWriter(ABC):
    """Writes one shard. If its records come from a `source` of the same kind, they keep their form.
    Otherwise they are `portable`.

    `layout` has the fields that all the job's shards must have, besides those of `source`.
    `rate_hz` is the rate of all the enhanced audio, if the user chose one.
    """

    source: Shard | None
    layout: Layout
    rate_hz: int | None = None

    @abstractmethod
    def names(self, stem: str) -> list[str]:
        """The files of the shard `stem`, which may have folders in it."""

    @abstractmethod
    def opened(self, paths: Sequence[Path]) -> AbstractContextManager[Callable[[Record], None]]:
        """Yields a function that adds a record. If that raises an error, nothing was added."""


def portable(record: Record) -> Record:
    """The record in no kind's own form. Each field has a name that any kind can use."""
    sounds, blobs = dict[str, PackedFile](), dict[str, PackedFile]()
    labels: dict[str, Any] = {"id": record.id}
    if record.labels.get("id", record.id) != record.id:
        labels["__key__"] = record.id
    for field, file in record.sounds.items():
        name = unused(sound_name(field) or field, {*sounds, "recording", "cuts"})
        sounds[name if sounds else MAIN_SOUND] = file
    for field, file in record.blobs.items():
        blobs[unused(field, {*sounds, *blobs})] = file
    for name, value in record.labels.items():
        labels[unused(name, {MAIN_SOUND, *sounds, *blobs})] = value
    return replace(record, sounds=sounds, labels=labels, blobs=blobs, original=None)


def unused(name: str, taken: Container[str], prefix: str = "original_") -> str:
    return unused(prefix + name, taken, prefix) if name in taken else name


def as_json(value: object) -> bytes:
    """Bytes become Base64, and other values that JSON lacks, such as dates, become text.
    A number that is not finite becomes null.
    """

    def text(each: object) -> str:
        return base64.b64encode(each).decode() if isinstance(each, bytes) else str(each)

    valid = json.loads(json.dumps(value, default=text), parse_constant=lambda _: None)
    return encoded(json.dumps(valid, ensure_ascii=False))


def suffix_of(sound: PackedFile) -> str:
    """The content tells it, where a table gives no file name."""
    return sound.suffix or probe(sound).encoding.suffix
