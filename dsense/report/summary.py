"""A command's summary, for a scheduled run to leave behind."""

import json
import time
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from dsense import build
from dsense.fs.content import write_text
from dsense.fs.paths import as_path


class Record:
    """Begins when it is made."""

    def __init__(self, verb: str) -> None:
        self._verb, self._started, self._clock = verb, datetime.now(UTC), time.monotonic()

    def summary(self, status: int, result: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "command": self._verb,
            "status": status,
            "started": self._started.isoformat(timespec="seconds"),
            "seconds": round(time.monotonic() - self._clock, 1),
            **result,
            "versions": build.versions(),
        }

    def leave(self, folder: str, summary: Mapping[str, Any]) -> None:
        """Under a name that sorts by time and replaces nothing."""
        name = f"{self._started:%Y-%m-%dT%H%M%SZ}-{self._verb}-{uuid.uuid4().hex[:4]}.json"
        write_text(as_path(folder) / name, json.dumps(summary, indent=2) + "\n")
