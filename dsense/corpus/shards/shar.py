"""lhotse's Shar. A shard is a file of cuts, and a file for each of their fields."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dsense.corpus.lhotse import cut_labels
from dsense.corpus.shards.base import Ids, Record, Shard, renamed
from dsense.corpus.shards.tar import members
from dsense.errors import DsenseError, Failure
from dsense.fs.packed import ByteRange, PackedFile, packing_stamp
from dsense.fs.texts import read_lines

FILE_NAME = re.compile(r"(?P<field>[^.]+)(\.(?P<stem>.+?))?\.(?P<form>tar|jsonl)(\.gz)?")
CUTS, RECORDING = "cuts", "recording"
_OF_NOISY_AUDIO = "features"


class Original(NamedTuple):
    """The `cut` as it was listed, and by field the `manifests` of its audio and arrays."""

    cut: Mapping[str, Any]
    manifests: Mapping[str, Mapping[str, Any]]


class SharShard(Shard):
    """`path` is the tar file of the recordings."""

    kind, file_type = "shar", ByteRange

    @property
    def stem(self) -> str:
        return _parts(self.path)["stem"] or "000000"

    @property
    def has_features(self) -> bool:
        return any(_parts(path)["field"] == _OF_NOISY_AUDIO for path in self.others)

    def fields(self, form: str) -> dict[str, Path]:
        """The files of one `form`, tar or jsonl, by field. Features are left out."""
        found = {_parts(x)["field"]: x for x in self.files if _parts(x)["form"] == form}
        return {name: path for name, path in found.items() if name != _OF_NOISY_AUDIO}

    def _records(self, ids: Ids) -> Iterator[Record | Failure]:
        packing_stamp(self.path)
        lines = {name: read_lines(path) for name, path in self.fields("jsonl").items()}
        tars = {name: _Pairs(path) for name, path in self.fields("tar").items()}
        for number, line in enumerate(lines.pop(CUTS), 1):
            own, id = {name: next(each, b"") for name, each in lines.items()}, f"line {number}"
            try:
                cut = json.loads(line)
                id = ids.new(cut["id"])
                yield self._record(id, cut, own, {k: x.of(cut["id"]) for k, x in tars.items()})
            except DsenseError as error:
                yield self.damage(error, id)
            except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
                yield Failure(id, f"{self.path}: {id} is not a valid lhotse cut ({error!r}).")

    def _record(
        self,
        id: str,
        cut: dict[str, Any],
        lines: Mapping[str, bytes],
        pairs: Mapping[str, tuple[PackedFile, PackedFile]],
    ) -> Record:
        present = {name: x for name, x in pairs.items() if x[1].name.endswith(".json")}
        if RECORDING not in present:
            raise DsenseError(f"{self.path}: the cut {id} has no recording. Remove it.")
        manifests = {name: json.loads(x.read_bytes()) for name, (_, x) in present.items()}
        custom = {name: x for name, x in (cut.get("custom") or {}).items() if name not in pairs}
        for name, line in lines.items():
            if (entry := json.loads(line))["cut_id"] != cut["id"]:
                raise ValueError(f"its {name} is that of {entry['cut_id']}")
            custom |= {name: entry[name]} if name in entry else {}
        timed = {name: cut[name] for name in ("duration", "supervisions") if cut.get(name)}
        sounds, blobs, arrays = {}, {}, []
        for name, (file, _) in present.items():
            if "sources" in manifests[name]:
                sounds[name] = file
            else:
                blobs[field := f"{name}.{file.name.rpartition('.')[2]}"] = file
                arrays += [field] if "temporal_dim" in manifests[name] else []
        labels, original = custom | cut_labels(cut) | timed, Original(cut, manifests)
        return Record(id, renamed(sounds, id), labels, renamed(blobs, id), original, arrays)


class _Pairs:
    """A tar file in which each cut has two files: the data, and then its manifest."""

    def __init__(self, path: Path) -> None:
        self._path, self._passed = path, dict[str, list[PackedFile]]()
        self._files = (each for each in members(path) if isinstance(each, ByteRange))

    def of(self, cut_id: str) -> tuple[PackedFile, PackedFile]:
        """Matching by name and not by place means that one lost file or line costs one cut."""
        while len(self._passed.get(cut_id, ())) < 2:
            if not (file := next(self._files, None)):
                raise DsenseError(f"{self._path}: has no files for the cut {cut_id}. Remove it.")
            self._passed.setdefault(file.name.rpartition(".")[0], []).append(file)
        data, manifest, *_ = self._passed.pop(cut_id)
        return data, manifest


def _parts(path: Path) -> re.Match[str]:
    found = FILE_NAME.fullmatch(path.name)
    assert found
    return found
