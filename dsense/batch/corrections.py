"""Telling the user what was undone in outside members' output."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable

from dsense.enhancers.alignment import Misalignment
from dsense.outcome import counted


def correction_notes(undone: Iterable[tuple[str, Misalignment]]) -> list[str]:
    """A line for each member that needed correcting, from what was undone in each row."""
    by_member = defaultdict(list)
    for name, misalignment in undone:
        if misalignment != Misalignment():
            by_member[name].append(misalignment)
    notes = []
    for name, rows in sorted(by_member.items()):
        delay_ms = 1_000 * statistics.median_low(row.delay_seconds for row in rows)
        gain = statistics.median_low(row.gain for row in rows)
        faults = [
            f"a delay of {delay_ms:.1f} ms" if delay_ms else "",
            "inverted polarity" if gain < 0 else "",
            f"a gain of {20 * math.log10(abs(gain)):+.0f} dB" if abs(gain) != 1 else "",
        ]
        typical = ", ".join(filter(None, faults)) or "various faults"
        notes.append(f"Corrected {name} in {counted(len(rows), 'row')}, typically for {typical}.")
    return notes
