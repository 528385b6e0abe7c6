"""Skipping the partitions of a large corpus in which nothing has changed, without reading them.

A finished partition leaves a receipt, which lists the files that its result depends on. The receipt
is valid while the job's settings, the partition's key and the stamps of those files are the same.
It only saves time. Without it, the partition is checked against the record, file by file.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsense import build
from dsense.audio.locations import Location
from dsense.errors import attempt, is_fatal
from dsense.fs.content import digest, write_text
from dsense.fs.paths import is_url, local_stamp_if_any, names_in, path_near, remove, stamps
from dsense.tasks.workers import Workers

_MOST_CHECKED_HERE = 100  # receipts, which take about as long as workers do to start
_AS_SECONDS = 10  # of audio, which take as long to enhance as a receipt does to check


class Receipts:
    """Those in `folder` for these JSON `settings`. URLs below the `bases` take their options."""

    def __init__(self, folder: Path, settings: object, bases: Sequence[Path]) -> None:
        self._folder, self._bases = folder, bases
        self._settings = digest(settings, build.name())

    def valid(self, workers: Workers, keys: Iterable[str]) -> dict[str, Any]:
        """The summaries, by key."""
        present = set(names_in(self._folder))
        paths = {path: key for key in keys if (path := self._path(key)).name in present}
        found: Iterable[tuple[Path, Any]] = ((x, attempt(recheck, x, self._bases)) for x in paths)
        if len(paths) > _MOST_CHECKED_HERE:
            title, size = "Looking for changes", {"seconds": lambda _: _AS_SECONDS}
            with workers.on_cpu():
                found = list(workers.map_items(title, recheck, list(paths), self._bases, **size))
        summaries = {}
        for path, summary in found:
            if isinstance(summary, Exception) and is_fatal(summary):
                raise summary
            if not (summary is None or isinstance(summary, Exception)):
                summaries[paths[path]] = summary
        return summaries

    def save(
        self,
        key: str,
        inputs: Mapping[str, str] | None,
        summary: object,
        details: Mapping[str, object] | None = None,
        outputs: Mapping[str, str] | None = None,
    ) -> None:
        """`inputs` is what `stamps_of` gave before they were read. With None, the receipt is never
        valid. `outputs` has plain stamps by path. The rest are JSON values, other than None."""
        files = [inputs or {}, outputs or {}]
        seal = "" if inputs is None else digest([list(each.values()) for each in files])
        # Last, so that a copy that was cut short is not valid.
        lines = {**(details or {}), "": [seal, summary, *map(list, files)]}
        write_text(self._path(key), "".join(f"{k}\t{json.dumps(x)}\n" for k, x in lines.items()))

    def detail(self, key: str, name: str) -> Any:
        return _line(self._path(key).read_bytes(), name)

    def keep_only(self, keys: Iterable[str]) -> None:
        for name in set(names_in(self._folder)) - {self._path(key).name for key in keys}:
            remove(self._folder / name)

    def _path(self, key: str) -> Path:
        return self._folder / digest(self._settings, key)


def stamps_of(paths: Iterable[Path]) -> dict[str, str]:
    """By path. A file that is missing has an empty one."""
    found = stamps(paths := list(paths), with_ctime=True)
    return {str(path): found.get(path, "") for path in paths}


def stamps_of_audio(audio: Sequence[Location], *others: Path) -> dict[str, str] | None:
    """With those of `others`. None if they would not show every change, because some audio comes
    from a command or a shard."""
    is_plain = not any(each.pipes or each.inside for each in audio)
    return stamps_of([*(each.path for each in audio), *others]) if is_plain else None


def recheck(path: Path, bases: Sequence[Path]) -> Any:
    """The summary in a receipt, or None if it is damaged or no longer valid."""
    with suppress(TypeError, ValueError):
        seal, summary, inputs, outputs = _line(path.read_bytes(), "")
        if seal and seal == digest([_stamps(inputs, bases, True), _stamps(outputs, bases, False)]):
            return summary
    return None


def _line(content: bytes, name: str) -> Any:
    start = f"{name}\t".encode()
    lines = (line for line in content.split(b"\n") if line.startswith(start))
    return json.loads(next(lines, b"")[len(start) :])


def _stamps(paths: Sequence[str], bases: Sequence[Path], with_ctime: bool) -> list[str]:
    """A local path stays text, because making a `Path` costs more than its `stat`."""
    remote = {x: path_near(x, bases) for x in paths if not x.startswith("/") and is_url(x)}
    found = stamps(remote.values())
    return [
        found.get(remote[x], "") if x in remote else local_stamp_if_any(x, with_ctime)
        for x in paths
    ]
