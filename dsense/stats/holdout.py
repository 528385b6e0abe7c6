"""Choosing the speakers and noises that validation holds out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

from dsense.fs.content import digest

COLUMN = "held_out"

_SHARE = 0.2  # split between the voices and the noises, where both are held out
_LEEWAY = 1.75  # the held-out groups may have this many times their share of the items
_FEWEST_NOISES = 8  # with fewer noises, training cannot spare any of them


@dataclass(frozen=True)
class HoldOut:
    """Whether each example is held out, and the `counts` of held-out speakers and noises."""

    is_held: list[bool]
    counts: dict[str, int]


def hold_out(
    lines: Sequence[Mapping[str, str]], recordings: Sequence[str], *, with_noises: bool = True
) -> HoldOut:
    """Choose the examples to hold out, from their manifest lines and clean recordings' names.

    An example is held out if its voice or its noise is, so that training hears neither. A
    `held_out` column overrides that choice.

    >>> hold_out([{"speaker": name} for name in "aabbccddee"], [""] * 10).counts
    {'speakers': 1}
    """
    speakers = [line.get("speaker", "") for line in lines]
    noise_unit, noises = "noise recordings", [line.get("noise", "") for line in lines]
    if not any(noises):
        noise_unit, noises = "noise types", [line.get("noise_type", "") for line in lines]
    voices, held_voices, held_noises = choose(speakers, recordings, noises if with_noises else [])
    is_held = [line.get(COLUMN, "").lower() in ("yes", "true", "1") for line in lines]
    if 0 < sum(is_held) < len(lines):
        held_voices, held_noises = (
            set(compress(names, is_held)) - set(compress(names, (not x for x in is_held))) - {""}
            for names in (voices, noises)
        )
    else:
        is_held = [
            a in held_voices or b in held_noises for a, b in zip(voices, noises, strict=True)
        ]
    voice_unit = "speakers" if voices is speakers else "clean recordings"
    counts = {voice_unit: len(held_voices), noise_unit: len(held_noises)}
    return HoldOut(is_held, {unit: count for unit, count in counts.items() if count})


def choose(
    speakers: Sequence[str], recordings: Sequence[str], noises: Sequence[str]
) -> tuple[Sequence[str], set[str], set[str]]:
    """Return the names that identify voices, the voices to hold out, and the noises to hold out.

    Each argument has a name for each item, or "" where it is unknown. Voices are the speakers if
    some can be spared, or else the recordings.
    """
    has_noises = len(set(noises) - {""}) >= _FEWEST_NOISES
    for voices in (speakers, recordings):
        if has_noises and (held := _choose_groups(voices, _SHARE / 2)):
            return voices, held, _choose_groups(noises, _SHARE / 2)
        if held := _choose_groups(voices, _SHARE):
            return voices, held, set()
    return recordings, set(), set()


def _choose_groups(names: Sequence[str], share: float) -> set[str]:
    """Choose about `share` of the names, in a fixed random order. Skip any that is too common."""
    sizes, chosen = Counter(name for name in names if name), set[str]()
    wanted, room = max(round(share * len(sizes)), 1), _LEEWAY * share * len(names)
    for name in sorted(sizes, key=digest):
        if len(chosen) < wanted and sizes[name] <= room:
            chosen.add(name)
            room -= sizes[name]
    return chosen
