"""Files of JSON objects: one on each line, or one list of them; perhaps gzipped."""

import gzip
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsense.errors import DsenseError
from dsense.fs.content import encoded

Entry = dict[str, Any]


@dataclass(frozen=True)
class JsonFile:
    """`entries` are by place, such as "line 3". `damaged` has the places that hold no object."""

    path: Path
    entries: dict[str, Entry]
    damaged: list[str]
    is_list: bool

    @classmethod
    def parse(cls, path: Path, text: str) -> "JsonFile":
        values: dict[str, object] = {}
        if is_list := text.lstrip().startswith("["):
            try:
                values = {f"entry {n}": each for n, each in enumerate(json.loads(text), 1)}
            except (ValueError, RecursionError) as error:
                raise DsenseError(f"{path}: not JSON ({error}). Correct it.") from None
        else:
            for number, line in enumerate(text.split("\n"), 1):
                if line.strip():
                    values[f"line {number}"] = _value(line)
        entries = {place: each for place, each in values.items() if isinstance(each, dict)}
        return cls(path, entries, [place for place in values if place not in entries], is_list)

    def content(self, entries: Iterable[Entry]) -> bytes:
        """Other entries in the same form."""
        lines = [json.dumps(each, ensure_ascii=False) for each in entries]
        text = "[\n" + ",\n".join(lines) + "\n]\n" if self.is_list else "\n".join([*lines, ""])
        content = encoded(text)  # its escapes are JSON's too
        return gzip.compress(content, mtime=0) if self.path.suffix.lower() == ".gz" else content


def _value(line: str) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None
