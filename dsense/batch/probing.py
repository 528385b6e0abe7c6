"""Decoding each input once, on the workers, and remembering what it held."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from dsense.audio.files import AudioFile, Encoding, probe
from dsense.batch.cluster import Cluster
from dsense.storage import stamp, write_text


class Probed:
    """Files whose size and modification time match `cache` are not read again."""

    def __init__(self, cluster: Cluster, paths: Iterable[Path], cache: Path | None = None) -> None:
        remembered = _load(cache) if cache else {}
        self._files: dict[Path, AudioFile | Exception] = {}
        unknown = []
        for path in dict.fromkeys(paths):
            audio = remembered.get(path)
            if audio and path.is_file() and audio.stamp == stamp(path):
                self._files[path] = audio
            else:
                unknown.append(path)
        self._files.update(cluster.map_items("Checking files", probe, unknown))
        if cache and unknown:
            readable = [
                asdict(each) for each in self._files.values() if isinstance(each, AudioFile)
            ]
            write_text(cache, json.dumps(readable, default=str))

    def __getitem__(self, path: Path) -> AudioFile:
        """Raises whatever reading the file did."""
        audio = self._files[path]
        if isinstance(audio, Exception):
            raise audio
        return audio


def _load(cache: Path) -> dict[Path, AudioFile]:
    files = {}
    with suppress(OSError, KeyError, TypeError, ValueError):  # losing it costs only time
        for fields in json.loads(cache.read_text(encoding="utf-8")):
            path, encoding = Path(fields.pop("path")), Encoding(**fields.pop("encoding"))
            files[path] = AudioFile(path=path, encoding=encoding, **fields)
    return files
