"""Decoding each input once, on the workers, and remembering what it held."""

import functools
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from dsense.audio.encodings import Encoding
from dsense.audio.feeds import gathered
from dsense.audio.files import AudioFile, probe
from dsense.audio.locations import Location, Span
from dsense.batch.cluster import Cluster
from dsense.places import stamps
from dsense.storage import read_cache, write_text


class Probed:
    """Files that have not been touched since `cache` was written are not read again."""

    def __init__(
        self, cluster: Cluster, locations: Iterable[Location], cache: Path | None = None
    ) -> None:
        self._cluster, self._found = cluster, cluster.probed
        wanted = dict.fromkeys(locations)
        wholes = dict.fromkeys(each.whole for each in wanted)
        touched = stamps((each.path for each in wholes if not each.feeds), with_ctime=True)
        if touched:
            cluster.require_visible(next(iter(touched)))
        remembered, unknown = read_cache(cache) if cache else {}, []
        for each in wholes | wanted:
            if when := not each.feeds and touched.get(each.path):
                if audio := _recalled(each.path, when, remembered.get(_key(each))):
                    self._found.setdefault(each, audio)
                else:
                    unknown.append(each)

        try:
            self._read(wholes, wanted, cache)
        finally:  # so that an interrupted run does not decode them all again
            news = {
                _key(each): [touched[each.path], *_fields(found)]
                for each in unknown
                if isinstance(found := self._found.get(each), AudioFile)
            }
            if cache and news:
                write_text(cache, json.dumps(remembered | news))

    def _read(
        self, wholes: Collection[Location], wanted: Iterable[Location], cache: Path | None
    ) -> None:
        self._find("Checking files", probe, {each: each.path for each in wholes if not each.feeds})
        if fed := {each: each for each in wholes if each.feeds and each not in self._found}:
            scratch = self._cluster.scratch(cache and cache.parent)
            self._find("Gathering audio", gathered, fed, scratch, Path.cwd())
        cuts = {each: (self._found[each.whole], each.span) for each in wanted if each.span}
        self._find("Checking segments", _excerpt, cuts)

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


def _key(location: Location) -> str:
    return f"{location.path} {location.span or ''}"


def _fields(audio: AudioFile) -> list:
    """But for the path, as JSON values."""
    _, stamp, encoding, *rest = (getattr(audio, each.name) for each in fields(audio))
    return [stamp, list(vars(encoding).values()), *rest]


def _recalled(path: Path, when: str, entry: Any) -> AudioFile | None:
    try:
        then, stamp, encoding, n_samples, content, peak, at, first, picked, *rest = entry
        if then != when:
            return None
        measured = n_samples, content, peak, at, first, tuple(picked)
        return AudioFile(path, stamp, _encoding(*encoding), *measured, *rest)
    except (TypeError, ValueError):  # losing the cache costs only time
        return None


_encoding = functools.cache(Encoding)
