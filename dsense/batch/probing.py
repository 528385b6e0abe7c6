"""Decoding each input once, on the workers, and remembering what it held."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dsense.audio.encodings import Encoding
from dsense.audio.feeds import gathered
from dsense.audio.files import AudioFile, probe
from dsense.audio.locations import Location, Span
from dsense.batch.cluster import Cluster
from dsense.storage import stamp, write_text


class Probed:
    """Files that have not been touched since `cache` was written are not read again."""

    def __init__(
        self, cluster: Cluster, locations: Iterable[Location], cache: Path | None = None
    ) -> None:
        self._cluster, self._found = cluster, cluster.probed
        wanted = dict.fromkeys(locations)
        wholes = dict.fromkeys(each.whole for each in wanted)
        touched = {each: _last_touched(each.whole) for each in wholes | wanted}
        remembered = _load(cache) if cache else {}
        for each, when in touched.items():
            with suppress(KeyError, TypeError, ValueError):  # losing the cache costs only time
                then, fields = remembered[_key(each)]
                if when and when == then:
                    self._found.setdefault(each, _audio(fields))

        self._find("Checking files", probe, {each: each.path for each in wholes if not each.feeds})
        if fed := {each: each for each in wholes if each.feeds and each not in self._found}:
            scratch = cluster.scratch(cache and cache.parent)
            self._find("Gathering audio", gathered, fed, scratch, Path.cwd())
        cuts = {each: (self._found[each.whole], each.span) for each in wanted if each.span}
        self._find("Checking segments", _excerpt, cuts)

        news = {
            _key(each): [when, asdict(audio)]
            for each, when in touched.items()
            if when and remembered.get(_key(each), [""])[0] != when
            if isinstance(audio := self._found[each], AudioFile)
        }
        if cache and news:
            write_text(cache, json.dumps(remembered | news, default=str))

    def __getitem__(self, location: Location) -> AudioFile:
        """Raises whatever reading it did."""
        audio = self._found[location]
        if isinstance(audio, Exception):
            raise audio
        return audio

    def _find(
        self, title: str, function: Callable, items: Mapping[Location, object], *shared: object
    ) -> None:
        due = [pair for pair in items.items() if pair[0] not in self._found]
        for (location, _), result in self._cluster.map_items(title, _call, due, function, *shared):
            self._found[location] = result


def _call(pair: tuple[Location, object], function: Callable, *shared: object) -> AudioFile:
    return function(pair[1], *shared)


def _excerpt(cut: tuple[AudioFile | Exception, Span]) -> AudioFile:
    audio, span = cut
    if isinstance(audio, Exception):
        raise audio
    return audio.excerpt(span)


def _last_touched(location: Location) -> str:
    """Empty if it cannot be told. Copying tools put a modification time back, but not a ctime."""
    with suppress(OSError, ValueError):
        return (
            "" if location.feeds else f"{stamp(location.path)}@{location.path.stat().st_ctime_ns}"
        )
    return ""


def _key(location: Location) -> str:
    return f"{location.path} {location.span or ''}"


def _audio(fields: Mapping[str, Any]) -> AudioFile:
    typed = {"path": Path(fields["path"]), "encoding": Encoding(**fields["encoding"])}
    return AudioFile(**{**fields, **typed, "picked": tuple(fields["picked"])})


def _load(cache: Path) -> dict[str, list]:
    with suppress(OSError, ValueError):
        if isinstance(remembered := json.loads(cache.read_text(encoding="utf-8")), dict):
            return remembered
    return {}
