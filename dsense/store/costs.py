"""What each member costs to run. Kept beside a store's ledger, since timings are not its data."""

import json
import statistics
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dsense.fs.content import read_cache, write_text
from dsense.store.layout import LEDGER

_FILE = f"{LEDGER}/costs.json"
KEPT_TIMINGS = 101


def read_costs(store: Path) -> dict[str, float]:
    """By member, the seconds that one worker takes over an hour of audio."""
    return {name: round(statistics.median(its), 1) for name, its in _read(store).items() if its}


def record_costs(store: Path, timings: Sequence[tuple[str, float]]) -> None:
    """Keep each member's latest timings, enough that their median leaves out start-ups."""
    if timings:
        by_member = defaultdict(list, _read(store))
        for name, seconds_per_hour in timings:
            by_member[name].append(round(seconds_per_hour, 2))
        write_text(
            store / _FILE, json.dumps({k: its[-KEPT_TIMINGS:] for k, its in by_member.items()})
        )


def _read(store: Path) -> dict[str, list[float]]:
    with suppress(TypeError, ValueError):  # losing it costs one column
        listed = read_cache(store / _FILE)
        return {name: list(map(float, timings)) for name, timings in listed.items()}
    return {}
