"""Sorting surveyed recordings by what is wrong with them, and suggesting which to keep."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from dsense.evaluation.survey import Measures

_MOST_CANDIDATES = 2_000  # for the examples of one condition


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
_FAULTS = (*_UNUSABLE, *_LASTING, _NOISY)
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


class Subset(NamedTuple):
    """The number of recordings that meet a `rule`, and their total length."""

    title: str = ""
    rule: str = ""
    n_files: int = 0
    seconds: float = 0.0

    def plus(self, others: Iterable["Subset"]) -> "Subset":
        subsets = [self, *others]
        n_files, seconds = sum(x.n_files for x in subsets), sum(x.seconds for x in subsets)
        return self._replace(n_files=n_files, seconds=seconds)


class Example(NamedTuple):
    """A recording in a `condition`. The first of each is its median one."""

    id: str
    measures: Measures
    condition: str
    is_first: bool = False


class _Candidates:
    """Every one of the examples, or every second, or every fourth, so that they stay few."""

    def __init__(self) -> None:
        self.kept, self._n_seen, self._stride = list[Example](), 0, 1

    def add(self, example: Example) -> None:
        self.kept += [] if self._n_seen % self._stride else [example]
        self._n_seen += 1
        if len(self.kept) > _MOST_CANDIDATES:
            self.kept, self._stride = self.kept[::2], 2 * self._stride


class Census:
    """Counts of the recordings that are added, in memory that does not grow with their number."""

    def __init__(self) -> None:
        self._by_faults = defaultdict[tuple[Fault, ...], Subset](Subset)
        self._n_files = {name: [0] * (len(edges) + 2) for name, edges in _EDGES.items()}
        self._seconds = {name: [0.0] * (len(edges) + 2) for name, edges in _EDGES.items()}
        self._candidates = {title: _Candidates() for title in (*(x.title for x in _FAULTS), _CLEAN)}

    def add(self, id: str, measures: Measures) -> None:
        faults = tuple(each for each in _FAULTS if each.is_in(measures))
        self._by_faults[faults] = self._by_faults[faults].plus(
            [Subset("", "", 1, measures.seconds)]
        )
        for column, edges in _EDGES.items():
            value = getattr(measures, column)
            place = -1 if value is None else bisect.bisect_right(edges, value)
            self._n_files[column][place] += 1
            self._seconds[column][place] += measures.seconds
        if measures.snr_db is not None:  # it has sound
            title = faults[0].title if faults else _CLEAN
            self._candidates[title].add(Example(id, measures, title))

    def conditions(self) -> list[Subset]:
        """Each recording counts under its first fault."""
        firsts = {(x,): Subset(x.title, x.rule) for x in _FAULTS} | {
            (): Subset(_CLEAN, "none of these")
        }
        return [
            subset.plus(x for faults, x in self._by_faults.items() if faults[:1] == first)
            for first, subset in firsts.items()
        ]

    def suggestion(self) -> Subset:
        """The recordings to keep, with a `--where` condition as their rule.

        A lasting fault that most of the usable audio has is the nature of the corpus, as in
        telephone calls, and is no reason to drop any.
        """

        def without(*dropped: Fault) -> Subset:
            kept = (x for faults, x in self._by_faults.items() if set(dropped).isdisjoint(faults))
            return Subset("Suggested", " and ".join(each.clause for each in dropped)).plus(kept)

        dropped = list(_UNUSABLE)
        for fault in _LASTING:
            kept, free = without(*dropped), without(*dropped, fault)
            if free.n_files < kept.n_files and 2 * free.seconds >= kept.seconds:
                dropped.append(fault)
        return without(*dropped)

    def histograms(self) -> dict[str, list[Subset]]:
        """By column, the recordings in each range of its values."""
        found = {}
        for column, edges in _EDGES.items():
            between = (f"{low:,g} to {high:,g}" for low, high in itertools.pairwise(edges))
            titles = [f"under {edges[0]:,g}", *between, f"{edges[-1]:,g} or more", "no value"]
            sizes = zip(titles, self._n_files[column], self._seconds[column], strict=True)
            subsets = [Subset(title, "", n_files, seconds) for title, n_files, seconds in sizes]
            found[column] = subsets if subsets[-1].n_files else subsets[:-1]
        return found

    def examples(self, count: int) -> dict[str, Example]:
        """By id, up to `count` recordings that have sound, from each condition in turn."""
        ranked, columns = [], {fault.title: fault.column for fault in _FAULTS}
        for title, candidates in self._candidates.items():
            column = columns.get(title, "")  # the clean ones stay in their order
            if own := sorted(candidates.kept, key=lambda x: getattr(x.measures, column, 0) or 0):
                # With its bits reversed, a count gives the quantiles 1/2, 1/4, 3/4, 1/8 and so on.
                places = (
                    int(f"{n:016b}"[::-1], 2) * len(own) >> 16 for n in range(1, 2 * count + 1)
                )
                ranked.append([own[at] for at in dict.fromkeys(places)])
        turns = (x for turn in itertools.zip_longest(*ranked) for x in turn if x is not None)
        chosen = enumerate(itertools.islice(turns, count))
        return {each.id: each._replace(is_first=at < len(ranked)) for at, each in chosen}
