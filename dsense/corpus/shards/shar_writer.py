"""Writing lhotse's Shar."""

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from dsense.audio.files import probe
from dsense.corpus.lhotse import SUPERVISED, cut_labels
from dsense.corpus.shards.base import Record
from dsense.corpus.shards.shar import CUTS, RECORDING, SharShard
from dsense.corpus.shards.tar_writer import Content, add_files, gzip_writer, opened_tar
from dsense.corpus.shards.writing import MAIN_SOUND, NewAudio, ShardWriter, as_json, suffix_of
from dsense.fs.packed import PackedFile


class SharWriter(ShardWriter):
    def names(self, stem: str) -> list[str]:
        folder, name = posixpath.split(stem)
        name = name if self.source else name.replace(".", "_")  # so that all fields sort alike
        tars, texts = self._fields
        names = [f"{x}.{name}.jsonl.gz" for x in texts] + [f"{x}.{name}.tar" for x in tars]
        return [posixpath.join(folder, each) for each in names]

    @contextmanager
    def opened(self, paths: Sequence[Path]) -> Iterator[Callable[[Record], None]]:
        def add(record: Record) -> None:
            manifests, data = _manifests(record)
            lines = {CUTS: _cut(record, manifests, texts)}
            for field in texts.keys() - {CUTS}:
                own = {field: record.labels[field]} if field in record.labels else {}
                lines[field] = {"cut_id": record.id, **own}
            contents = {field: as_json(line) + b"\n" for field, line in lines.items()}
            files: list[tuple[Any, str, Content]] = []
            for field, tar in tars.items():
                pair = {".nodata": b"", ".nometa": b""}
                if field in data:
                    pair = dict([data[field], (".json", as_json(manifests[field]))])
                files += ((tar, record.id + suffix, content) for suffix, content in pair.items())
            add_files(files)
            for field, content in contents.items():
                texts[field].write(content)

        left, (tar_fields, text_fields) = iter(paths), self._fields
        with ExitStack() as held:
            opened = (held.enter_context(next(left).open("wb")) for _ in text_fields)
            zipped = [held.enter_context(gzip_writer(file)) for file in opened]
            texts = dict(zip(text_fields, zipped, strict=True))
            tars = {field: held.enter_context(opened_tar(next(left))) for field in tar_fields}
            yield add

    @property
    def _fields(self) -> tuple[list[str], list[str]]:
        """Those that are in tar files, and those in JSON lines, of which the cuts come first."""
        if isinstance(self.source, SharShard):
            texts = sorted(self.source.fields("jsonl"), key=lambda field: field != CUTS)
            return list(self.source.fields("tar")), texts
        return [RECORDING, *(x for x in self.layout.sounds if x != MAIN_SOUND)], [CUTS]


def _manifests(record: Record) -> tuple[dict[str, Any], dict[str, tuple[str, Any]]]:
    """By field, the manifest of each file that goes into a tar, and its suffix and content."""
    olds = record.original.manifests if record.original else {}
    manifests, data = {}, {}
    for number, (field, sound) in enumerate(record.sounds.items()):
        field = field if number else RECORDING
        id = f"{record.id}-{field}" if number else record.id
        manifests[field] = _recording(id, sound, olds.get(field), is_whole=_is_whole(record))
        data[field] = suffix_of(sound), sound
    for name, blob in record.blobs.items() if olds else ():
        field, suffix = posixpath.splitext(name)
        manifests[field], data[field] = olds[field], (suffix, blob)
    return manifests, data


def _is_whole(record: Record) -> bool:
    return bool(record.original) and record.original.cut["id"] == record.id


def _recording(
    id: str, sound: PackedFile, old: Mapping[str, Any] | None, *, is_whole: bool
) -> Mapping[str, Any]:
    if old and not isinstance(sound, NewAudio):
        return old
    audio = sound if isinstance(sound, NewAudio) else probe(sound)
    channels = list(old["sources"][0]["channels"]) if old else []
    channels = channels if len(channels) == audio.n_channels else list(range(audio.n_channels))
    return {
        "id": old["id"] if old and is_whole else id,
        "sources": [{"type": "shar", "channels": channels, "source": ""}],
        "sampling_rate": audio.rate_hz,
        "num_samples": audio.n_samples,
        "duration": audio.n_samples / audio.rate_hz,
        "channel_ids": channels,
    }


def _cut(record: Record, manifests: Mapping[str, Any], elsewhere: Mapping[str, Any]) -> dict:
    """The labels that a supervision has no place for become custom fields, unless they go
    `elsewhere`. So do files that lhotse cannot hold."""
    recording, labels = manifests[RECORDING], record.labels
    old = record.original.cut if record.original else {}
    channel = (
        recording["channel_ids"] if recording["channel_ids"][1:] else recording["channel_ids"][0]
    )
    whole = {"id": record.id, "start": 0, "duration": recording["duration"], "channel": channel}
    supervised = {name: str(labels[name]) for name in SUPERVISED if labels.get(name) is not None}
    placed = {"duration", "__key__", *SUPERVISED, *elsewhere}
    placed |= {"id"} if labels.get("id") == record.id and not old else set()
    supervisions = [whole] if supervised else []
    if _are_supervisions(listed := labels.get("supervisions", [])):
        supervisions = listed if old else [each | {"channel": channel} for each in listed]
        placed.add("supervisions")
    if len(supervisions) == 1:
        supervisions = [supervisions[0] | supervised]
    old_custom = old.get("custom") or {}
    custom = {
        name: value
        for name, value in labels.items()
        if name in old_custom or not (name in placed or value is None)
    }
    # Among the labels, the supervisions' values hide the custom fields of the same names.
    custom |= {name: old_custom[name] for name in custom.keys() & old_custom & {*cut_labels(old)}}
    custom |= {name: blob.read_bytes() for name, blob in record.blobs.items() if not old}
    custom |= {field: each for field, each in manifests.items() if field != RECORDING}
    return whole | {
        "supervisions": [each | {"recording_id": recording["id"]} for each in supervisions],
        "recording": recording,
        **({"custom": custom} if custom else {}),
        "type": "MultiCut" if isinstance(channel, list) else "MonoCut",
    }


def _are_supervisions(label: object) -> bool:
    needed = {"id", "recording_id", "start", "duration"}
    items = label if isinstance(label, list) else []
    return bool(items) and all(isinstance(x, dict) and needed <= x.keys() for x in items)
