"""What each member costs to run. Kept beside a store's ledger, since timings are not its data."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dsense.storage import write_text
from dsense.store.description import LEDGER

_FILE = f"{LEDGER}/costs.json"


def read_costs(store: Path) -> dict[str, float]:
    """By member, the seconds that one worker takes over an hour of audio."""
    with suppress(OSError, AttributeError, TypeError, ValueError):
        listed = json.loads((store / _FILE).read_text(encoding="utf-8"))
        return {name: float(cost) for name, cost in listed.items()}
    return {}


def record_costs(store: Path, timings: Iterable[tuple[str, float]]) -> None:
    """Keep each member's median of `timings`, which leaves out its start-up."""
    by_member = defaultdict(list)
    for name, seconds_per_hour in timings:
        by_member[name].append(seconds_per_hour)
    if by_member:
        medians = {name: round(statistics.median(its), 1) for name, its in by_member.items()}
        write_text(store / _FILE, json.dumps(read_costs(store) | medians))
