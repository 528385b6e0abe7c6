"""Choosing the speakers and noises that validation holds out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

from dsense.fs.content import digest

COLUMN = "held_out"

_SHARE = 0.2  # split between the voices and the noises, where both are held out
_LEEWAY = 1.75  # how many times its share of the items a choice of groups may take
_FEWEST_NOISES = 8  # with fewer, each is too much of the corpus to go without


@dataclass(frozen=True)
class HoldOut:
    """Whether each example is held out, and how many of each unit that covers."""

    is_held: list[bool]
    counts: dict[str, int]


def hold_out(
    rows: Sequence[Mapping[str, str]], recordings: Sequence[str], *, with_noises: bool = True
) -> HoldOut:
    """Split examples, given each one's manifest columns and the name of its clean recording.

    An example is held out if its voice or its noise is, so that training hears neither. A
    `held_out` column overrides that choice.
    """
    speakers = [row.get("speaker", "") for row in rows]
    noise_unit, noises = "noise recordings", [row.get("noise", "") for row in rows]
    if not any(noises):
        noise_unit, noises = "noise types", [row.get("noise_type", "") for row in rows]
    voices, held_voices, held_noises = choose(speakers, recordings, noises if with_noises else [])
    is_held = [row.get(COLUMN, "").lower() in ("yes", "true", "1") for row in rows]
    if 0 < sum(is_held) < len(rows):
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
    """What stands for the voices, which is the speakers if some can be spared, and the voices and
    noises to hold out. Each argument has a name for each item, empty where it is unknown."""
    has_noises = len(set(noises) - {""}) >= _FEWEST_NOISES
    for voices in (speakers, recordings):
        if has_noises and (held := _some(voices, _SHARE / 2)):
            return voices, held, _some(noises, _SHARE / 2)
        if held := _some(voices, _SHARE):
            return voices, held, set()
    return recordings, set(), set()


def _some(names: Sequence[str], share: float) -> set[str]:
    """That share of the groups, in an order that looks random, passing over any too large."""
    sizes, chosen = Counter(name for name in names if name), set[str]()
    wanted, room = max(round(share * len(sizes)), 1), _LEEWAY * share * len(names)
    for name in sorted(sizes, key=digest):
        if len(chosen) < wanted and sizes[name] <= room:
            chosen.add(name)
            room -= sizes[name]
    return chosen
