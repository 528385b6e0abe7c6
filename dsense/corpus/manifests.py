"""What the manifest formats share: entries, JSON files, and the paths and times in an entry.

Entries are kept by their position in the manifest, such as "line 3", which messages show.
"""

import io
import itertools
import json
import math
import os
import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from dsense.corpus.folders import ALIGNED
from dsense.errors import DsenseError, Failure, UnreachableError
from dsense.fs.paths import is_remote, is_url, joined, stamps
from dsense.fs.tables import column_name
from dsense.fs.texts import file_content, text_in

if TYPE_CHECKING:
    from dsense.corpus.base import Companion, Enhanced, Recording

Entry = dict[str, Any]
Parsed = TypeVar("Parsed")

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_PATHS_TRIED = 200
_PATH_FIELD = re.compile(r"(^|_)(file_?path|path|file|rttm|ctm|uem|textgrid|rir|target)s?$")
# A manifest may come from anyone, so it must not make dsense call just any address.
_PROTOCOLS = ("s3", "s3a", "gs", "gcs", "file")


class EntryError(DsenseError):
    """One entry is wrong. The message gives the cause and the fix; the position is added later."""


def parse_entries(
    path: Path, entries: Mapping[str, Entry], parse: Callable[[Entry], Parsed], id_key: str = "id"
) -> tuple[dict[str, Parsed], list[Failure]]:
    """Return the result of `parse` by position, and a failure for each `EntryError`."""
    parsed, rejected = {}, []
    for position, entry in entries.items():
        try:
            parsed[position] = parse(entry)
        except EntryError as error:
            id = str(entry.get(id_key) or position)
            rejected.append(Failure(id, f"{path}, {position}: {error}"))
    return parsed, rejected


def unique(
    path: Path, recordings: dict[str, "Recording"], may_repeat: Container[str] = ()
) -> tuple[list["Recording"], list[Failure]]:
    """The first recording of each id, and a failure for each later one.

    Those that fail are removed from `recordings`. Positions in `may_repeat` do not fail if they
    list the same audio again.
    """
    first_positions, rejected = dict[str, str](), []
    for position, recording in list(recordings.items()):
        first = first_positions.setdefault(recording.id, position)
        is_same = position in may_repeat and recordings[first].noisy == recording.noisy
        if first != position and not is_same:
            del recordings[position]
            rejected.append(repeated_id(path, first, position, recording.id))
    return [recordings[position] for position in first_positions.values()], rejected


def repeated_id(path: Path, first: str, position: str, id: str) -> Failure:
    return Failure(position, f"{path}: {first} and {position} both have the id {id!r}. Change one.")


class JsonLines:
    """The `lines` of a file with one JSON object on each, or with one list of objects.

    Only a list is held in memory.
    """

    def __init__(self, path: Path, lines: Iterable[str]) -> None:
        self.path, self._lines = path, lines
        self._start = next((line.lstrip()[0] for line in lines if line.strip()), "")
        self.is_list = self._start == "["

    @property
    def is_json(self) -> bool:
        """Whether the suffix or the first character says so."""
        suffixes = map(str.lower, self.path.suffixes)
        return self._start == "{" or not _JSON_SUFFIXES.isdisjoint(suffixes)

    def texts(self) -> Iterator[tuple[str, str]]:
        """Each entry's position and text."""
        if self.is_list:
            return ((f"entry {n}", text) for n, text in enumerate(self._listed, 1))
        return ((f"line {n}", line) for n, line in enumerate(self._lines, 1) if line.strip())

    def entries(self, *keys: str) -> Iterator[Entry]:
        """Those that are not damaged. Given `keys`, those that have one of them."""
        sign = re.compile(
            "|".join(re.escape(x) if x.isidentifier() and x.isascii() else "" for x in keys)
        )
        found = (entry_in(text) for _, text in self.texts() if sign.search(text))
        return (x for x in found if x is not None and not (keys and x.keys().isdisjoint(keys)))

    def has_key(self, *keys: str) -> bool:
        return any(self.entries(*keys))

    def file(self, texts: Iterable[tuple[str, str]]) -> "JsonFile":
        values = {position: entry_in(text) for position, text in texts}
        entries = {key: each for key, each in values.items() if each is not None}
        cause = "it is not a JSON object on one line. Correct it."
        damaged = [Failure(x, f"{self.path}, {x}: {cause}") for x in values if x not in entries]
        return JsonFile(self.path, entries, damaged, self.is_list)

    def joined(self, contents: Iterable[bytes]) -> Iterable[bytes]:
        """The content of one file with the entries of several that were `rewritten`."""
        if not self.is_list:
            return contents
        lists = (json.loads(text_in(self.path.name, each)) for each in contents)
        return [self.file(()).rewritten(itertools.chain.from_iterable(lists))]

    @cached_property
    def _listed(self) -> list[str]:
        try:
            return list(map(json.dumps, json.loads("".join(self._lines))))
        except (ValueError, RecursionError) as error:
            raise DsenseError(f"{self.path}: not valid JSON ({error}). Correct it.") from None


@dataclass(frozen=True)
class JsonFile:
    """Some `entries` of a file of `JsonLines`, by position."""

    path: Path
    entries: dict[str, Entry]
    damaged: list[Failure]
    is_list: bool

    @classmethod
    def parse(cls, path: Path, text: str) -> "JsonFile":
        lines = JsonLines(path, io.StringIO(text).readlines())
        return lines.file(lines.texts())

    def rewritten(self, entries: Iterable[Entry]) -> bytes:
        """The content of a file in the same form that holds other `entries`."""
        lines = [json.dumps(each, ensure_ascii=False) for each in entries]
        text = "[\n" + ",\n".join(lines) + "\n]\n" if self.is_list else "\n".join([*lines, ""])
        return file_content(
            self.path.name, text, "backslashreplace"
        )  # these escapes are valid JSON


class AlignedFiles:
    """Names the labels and references that are cut to start where their output starts."""

    def __init__(self, outputs: Mapping[str, "Enhanced"]) -> None:
        self.outputs, self.by_id = outputs, dict[str, dict[str, "Companion"]]()
        self._sources = dict[tuple[str, str], list[object]]()

    def add(self, id: str, field: str, suffix: str, source: object, content: "Companion") -> str:
        """Return the new file's path. Each `source` of one recording and field has its own."""
        field = re.sub(r"\W", "_", field)
        if source not in (sources := self._sources.setdefault((id, field), [])):
            sources.append(source)
        folder = f"{field}-{number + 1}" if (number := sources.index(source)) else field
        name = f"{ALIGNED}/{folder}/{id}{suffix}"
        self.by_id.setdefault(id, {})[name] = content
        return str(self.outputs[id].root / name)


def entry_in(line: str) -> Entry | None:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def json_columns(entry: Mapping[str, object], left_out: Sequence[str]) -> dict[str, str]:
    """The texts and numbers in a JSON object, as a recording's columns."""
    kept = ((key, value) for key, value in entry.items() if isinstance(value, str | int | float))
    columns = {column_name(key): str(value) for key, value in kept}
    return {key: value for key, value in columns.items() if key and key not in left_out}


def stated_seconds(value: object) -> float | None:
    """A duration that is only a label, so that one that is no number costs nothing."""
    try:
        return seconds_in(value, "duration")
    except EntryError:
        return None


def seconds_in(value: object, name: str) -> float | None:
    """Read a time in seconds from a table cell or a JSON value. A blank gives None."""
    if value is None or value == "":
        return None
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise EntryError(f"the {name}, {value!r}, is not a number of seconds such as 2.5.")
    return seconds


def locate(text: str, base: Path) -> Path:
    """The path or URL in `text`. A relative path starts at `base`.

    A path may have backslashes, start with ~, or compose its accents unlike the file's name.
    """
    if "\0" in text:
        raise EntryError(f"{text!r} is not the path of a file.")
    if is_url(text) and text.partition(":")[0] not in _PROTOCOLS:  # not shown: it may hold a token
        raise EntryError(f"a URL in a manifest must start with one of {', '.join(_PROTOCOLS)}.")
    try:
        path = joined(base, _plain(text))
    except UnreachableError:
        raise
    except DsenseError as error:
        raise EntryError(str(error)) from None
    if text.isascii() or is_remote(path) or stamps([path]):
        return path
    others = (joined(base, unicodedata.normalize(form, _plain(text))) for form in ("NFC", "NFD"))
    return next(iter(stamps(others)), path)


def _plain(text: str) -> str:
    return os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 (it accepts a name like ~a.wav)


def is_path_field(name: str) -> bool:
    """Whether a column or a JSON key is named like one that holds paths."""
    return bool(_PATH_FIELD.search(name.lower()))


def anchored(value: Any, base: Path) -> Any:
    """If `value` is the relative path of an existing file, its absolute path. Otherwise `value`."""
    if isinstance(value, list):
        return [anchored(each, base) for each in value]
    return str(next(iter(stamps(anchors(value, base))), value)) if isinstance(value, str) else value


def anchors(value: object, base: Path) -> Iterator[Path]:
    """The files that `anchored` looks for."""
    for each in value if isinstance(value, list) else ():
        yield from anchors(each, base)
    if isinstance(value, str) and value and not is_url(value) and not value.startswith("/"):
        with suppress(EntryError):
            yield locate(value, base)


def likeliest_base(bases: Sequence[Path], texts: Iterable[object]) -> Path:
    """The first of the `bases` from which most of the relative paths in `texts` lead to a file.

    One base serves a whole manifest. Otherwise a missing file could be taken from another folder.
    """
    paths = (_plain(text) for text in texts if isinstance(text, str) and text)
    relative = (path for path in paths if not (is_url(path) or Path(path).is_absolute()))
    tried = list(itertools.islice(relative, _PATHS_TRIED))
    return max(bases, key=lambda base: len(stamps(joined(base, path) for path in tried)))


def toolkit_base(manifest: Path, texts: Iterable[object]) -> Path:
    """Kaldi, lhotse and NeMo start paths where they were run, which is often above the manifest."""
    return likeliest_base([manifest.parent, Path.cwd(), *manifest.parents[1:]], texts)
