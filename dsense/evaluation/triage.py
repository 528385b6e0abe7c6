"""Sorting surveyed recordings by what is wrong with them, and suggesting which to keep."""

import bisect
import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dsense.evaluation.survey import Measures

Surveyed = Mapping[str, Measures]
"""By recording id."""


class Fault(NamedTuple):
    """A recording is free of it if its `column` is at least the `limit`, or else at most that."""

    title: str
    column: str
    limit: float
    is_least: bool = True

    def is_in(self, measures: Measures) -> bool:
        value = getattr(measures, self.column)
        return value is None or (value < self.limit if self.is_least else value > self.limit)

    @property
    def rule(self) -> str:
        return f"{self.column} {'<' if self.is_least else '>'} {self.limit:g}"

    @property
    def clause(self) -> str:
        """The `--where` condition that drops the recordings with this fault."""
        return f"{self.column} {'>=' if self.is_least else '<='} {self.limit:g}"


_UNUSABLE = (
    Fault("No speech", "speech_share", 0.05),
    Fault("Too noisy to clean", "expected_si_sdr_db", 10),
)
_LASTING = (  # cleaning does not mend these
    Fault("Narrow band", "bandwidth_hz", 6_500),
    Fault("Clipped", "clipped_share", 0.001, is_least=False),
    Fault("Reverberant", "c50_db", 10),
)
_NOISY = Fault("Needs cleaning", "snr_db", 30)
_CLEAN = "Clean"

_EDGES = {
    "snr_db": (0, 5, 10, 20, 30),
    "expected_si_sdr_db": (5, 10, 15, 20, 30),
    "speech_share": (0.05, 0.25, 0.5, 0.75),
    "bandwidth_hz": (4_500, 6_500, 9_000, 13_000, 18_000),
    "c50_db": (0, 5, 10, 20),
    "clipped_share": (0.0001, 0.001, 0.01),
    "loudness_lufs": (-40, -30, -20, -14),
    "seconds": (2, 10, 30, 600),
}


class Group(NamedTuple):
    """Some recordings, their total length, and the `rule` that they meet."""

    title: str
    rule: str
    ids: list[str]
    seconds: float

    @classmethod
    def of(cls, title: str, rule: str, ids: Iterable[str], surveyed: Surveyed) -> "Group":
        return cls(title, rule, ids := list(ids), sum(surveyed[id].seconds for id in ids))


def conditions(surveyed: Surveyed) -> list[Group]:
    """Put each recording under its first fault. A group is in order of that fault's measure."""
    rest, groups = dict(surveyed), []
    for fault in (*_UNUSABLE, *_LASTING, _NOISY):
        ids = [id for id, each in rest.items() if fault.is_in(each)]
        ids.sort(key=lambda id: getattr(surveyed[id], fault.column) or 0)
        groups.append(Group.of(fault.title, fault.rule, ids, surveyed))
        for id in ids:
            del rest[id]
    return [*groups, Group.of(_CLEAN, "none of these", rest, surveyed)]


def suggestion(surveyed: Surveyed) -> Group:
    """The recordings to keep, with a `--where` condition as their rule.

    A lasting fault that most of the usable audio has is the nature of the corpus, as in telephone
    calls, and is no reason to drop any.
    """
    kept, clauses = Group.of("", "", surveyed, surveyed), list[str]()
    for fault in (*_UNUSABLE, *_LASTING):
        free = Group.of("", "", (x for x in kept.ids if not fault.is_in(surveyed[x])), surveyed)
        drops_a_few = len(free.ids) < len(kept.ids) and 2 * free.seconds >= kept.seconds
        if fault in _UNUSABLE or drops_a_few:
            kept, clauses = free, [*clauses, fault.clause]
    return kept._replace(title="Suggested", rule=" and ".join(clauses))


def histograms(surveyed: Surveyed) -> dict[str, list[Group]]:
    """By column, the recordings in each range of its values."""
    found = {}
    for column, edges in _EDGES.items():
        between = (f"{low:,g} to {high:,g}" for low, high in itertools.pairwise(edges))
        titles = [f"under {edges[0]:,g}", *between, f"{edges[-1]:,g} or more", "no value"]
        ids = [list[str]() for _ in titles]
        for id, measures in surveyed.items():
            value = getattr(measures, column)
            ids[-1 if value is None else bisect.bisect_right(edges, value)].append(id)
        groups = [
            Group.of(title, "", own, surveyed) for title, own in zip(titles, ids, strict=True)
        ]
        found[column] = groups if ids[-1] else groups[:-1]
    return found


def examples(groups: Iterable[Group], surveyed: Surveyed, count: int) -> dict[str, bool]:
    """Up to `count` recordings that have sound, from each group in turn.

    Each comes with whether it is its group's first, which is the median one.
    """
    ranked = []
    for group in groups:
        if ids := [id for id in group.ids if surveyed[id].snr_db is not None]:
            # With its bits reversed, a count gives the quantiles 1/2, 1/4, 3/4, 1/8 and so on.
            places = (int(f"{n:016b}"[::-1], 2) * len(ids) >> 16 for n in range(1, 2 * count + 1))
            ranked.append([ids[at] for at in dict.fromkeys(places)])
    turns = (id for turn in itertools.zip_longest(*ranked) for id in turn if id is not None)
    return {id: at < len(ranked) for at, id in enumerate(itertools.islice(turns, count))}
