"""Choosing the speakers and noises that validation holds out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dsense.storage import digest
from dsense.store.layout import Row

_SHARE = 0.2  # of the rows, split between the voices and the noises where both are held out
_FEWEST_NOISES = 8  # with fewer, each is too much of the corpus to go without


@dataclass(frozen=True)
class HoldOut:
    """Whether each row is held out, and how many of each unit that covers."""

    is_held: list[bool]
    counts: dict[str, int]


def choose(voices: Iterable[str], noises: Iterable[str]) -> tuple[set[str], set[str]]:
    """The voices and the noises to hold out. An empty name stands for an unknown one."""
    voices, noises = (sorted(set(names) - {""}, key=digest) for names in (voices, noises))
    if len(voices) < 2:
        return set(), set()
    if len(noises) < _FEWEST_NOISES:
        return _first(voices, _SHARE), set()
    return _first(voices, _SHARE / 2), _first(noises, _SHARE / 2)


def hold_out(rows: Sequence[Row]) -> HoldOut:
    """A row is held out if its voice or its noise is, so that training hears neither."""
    voice_unit, voices = "speakers", [row.columns.get("speaker", "") for row in rows]
    if len(set(voices) - {""}) < 2:
        # `dsense mix` names the clean recording that each pair was made from.
        voices = [row.columns.get("speech") or row.speech for row in rows]
        voice_unit = "clean recordings"
    noise_unit, noises = "noise recordings", [row.columns.get("noise", "") for row in rows]
    if not any(noises):
        noise_unit, noises = "noise types", [row.columns.get("noise_type", "") for row in rows]
    held_voices, held_noises = choose(voices, noises)
    is_held = [a in held_voices or b in held_noises for a, b in zip(voices, noises, strict=True)]
    if all(is_held):
        is_held, held_noises = [voice in held_voices for voice in voices], set()
    counts = {voice_unit: len(held_voices), noise_unit: len(held_noises)}
    return HoldOut(is_held, {unit: count for unit, count in counts.items() if count})


def _first(names: Sequence[str], share: float) -> set[str]:
    return set(names[: max(round(share * len(names)), 1)])
