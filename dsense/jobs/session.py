"""What the steps of one command share: its workers, and the audio that it has decoded."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar, Unpack

from dsense.audio.files import PROBE_VERSION, AudioFile, probe
from dsense.audio.locations import Location, Span, durations_differ
from dsense.audio.pipes import join_pipes
from dsense.cluster.cluster import Cluster, ClusterOptions
from dsense.corpus.base import Recording
from dsense.corpus.shards.base import Shard
from dsense.corpus.shards.finding import named_records, shards_at
from dsense.fs.journal import Journal
from dsense.fs.packed import PackedFile
from dsense.fs.paths import stamps
from dsense.outcome import counted
from dsense.tasks.progress import Progress

T = TypeVar("T")

_MOST_NAMED = 20


class Home(Protocol):
    """An output folder or a store. `state` lasts between commands, and `scratch` does not."""

    state: Path
    scratch: Path


class WrongDurations(NamedTuple):
    """How many there are, and a note on each of the first few."""

    n_files: int = 0
    named: Sequence[str] = ()

    def plus(self, other: "WrongDurations") -> "WrongDurations":
        named = [*self.named, *other.named][:_MOST_NAMED]
        return WrongDurations(self.n_files + other.n_files, named)

    @property
    def notes(self) -> list[str]:
        more = self.n_files - len(self.named)
        rest = [f"The duration is also wrong for {counted(more, 'other file')}."] if more else []
        return [*self.named, *rest]


class _WithinStep(Progress):
    """Shows no steps, but passes on lines, and the end of a command that fails."""

    def __init__(self, outer: Progress) -> None:
        super().__init__(shown=False)
        self._outer = outer

    def start(self, title: str) -> None:
        pass

    def update(self, fraction: float) -> None:
        pass

    def end(self, finished: bool = True) -> None:
        if not finished:
            self._outer.end(finished=False)

    def say(self, line: str) -> None:
        self._outer.say(line)


class Session(Cluster):
    def __init__(self, **cluster_options: Unpack[ClusterOptions]) -> None:
        super().__init__(**cluster_options)
        self._found: dict[Location, AudioFile | Exception] = {}
        self._journals, self._compacted = dict[Path, Journal](), set[Path]()

    def audio(self, location: Location, *, allow_empty: bool = False) -> AudioFile:
        """What `probe` found there. Raises whatever reading it did."""
        if isinstance(audio := self._found[location], Exception):
            raise audio
        if not allow_empty:
            audio.require_samples()
        return audio

    def duration_notes(self, recordings: Iterable[Recording]) -> list[str]:
        """Name the probed recordings whose files are not as long as their manifest says."""
        return self.wrong_durations(recordings).notes

    def wrong_durations(self, recordings: Iterable[Recording]) -> WrongDurations:
        notes = []
        for each in recordings:
            span, stated = each.noisy.span, each.stated_seconds
            if span and span.start_seconds is None:  # with an offset, it is meant as a segment
                stated = span.seconds or stated
            whole, used = self._found.get(each.noisy.whole), self._found.get(each.noisy)
            if not (stated and isinstance(whole, AudioFile) and isinstance(used, AudioFile)):
                continue
            if durations_differ(whole.seconds, stated):
                part = "All" if used.n_samples == whole.n_samples else "Only the start"
                notes.append(
                    f"{each.id}: the manifest gives a duration of {stated:g} s, but {whole} lasts "
                    f"{whole.seconds:.2f} s. {part} of it was used."
                )
        return WrongDurations(len(notes), notes[:_MOST_NAMED])

    def one_by_one(self, title: str, partitions: Sequence[T]) -> Iterator[T]:
        """Yield each, and `forget` after it. Several share one progress bar, in place of those of
        their own steps."""
        if len(partitions) < 2:
            yield from partitions
            return
        self.progress.start(title)
        with self.within_step() as shown:
            for count, partition in enumerate(partitions, 1):
                yield partition
                self.forget()
                shown.update(count / len(partitions))
        self.progress.end()

    @contextmanager
    def within_step(self) -> Iterator[Progress]:
        """The steps in this block do not end the one whose progress it yields."""
        shown, self.progress = self.progress, _WithinStep(self.progress)
        try:
            yield shown
        finally:
            self.progress = shown

    def probe(self, locations: Iterable[Location], home: Home | None = None) -> None:
        """Decode each one on the workers, unless `home` remembers it and it is untouched since."""
        wanted = dict.fromkeys(locations)
        wholes = dict.fromkeys(each.whole for each in wanted)
        touched = stamps({each.path: None for each in wholes if not each.pipes}, with_ctime=True)
        if touched:
            self.require_visible(next(iter(touched)))
        shards = shards_at(each.path for each in wholes if each.inside)
        touched |= {path: shard.stamp() for path, shard in shards.items() if shard.others}
        journal, unknown = self._journal(home) if home else None, {}
        for each in wholes | wanted:
            if journal and not each.pipes and each.path in touched:
                name = f"{each.name} {each.span or ''}"
                key = f"{touched[each.path]} {PROBE_VERSION}"
                if known := journal.find(name, key):
                    self._found.setdefault(each, _from_json(each, shards, known))
                else:
                    unknown[each] = name, key
        try:
            self._find_packed([x for x in wholes if x.inside and x not in self._found], shards)
            self._find("Checking files", probe, {x: x.path for x in wholes if not x.pipes})
            if piped := {x: x for x in wholes if x.pipes and x not in self._found}:
                scratch = self.scratch(home.scratch if home else None)
                self._find("Gathering audio", join_pipes, piped, scratch, Path.cwd())
            segments = {x: (self._found[x.whole], x.span) for x in wanted if x.span}
            self._find("Checking segments", _excerpt, segments)
        finally:  # so that an interrupted run does not decode them all again
            found = ((known_as, self._found.get(each)) for each, known_as in unknown.items())
            lines = [[*known_as, *_as_json(x)] for known_as, x in found if isinstance(x, AudioFile)]
            if journal and lines:
                if journal.path not in self._compacted:
                    self._compacted.add(journal.path)
                    journal.compact()
                journal.add(lines)

    def forget(self) -> None:
        """Drop what `probe` found, unless a home could not have remembered it."""
        found = self._found.items()
        self._found = {x: each for x, each in found if x.pipes or isinstance(each, Exception)}

    def _journal(self, home: Home) -> Journal:
        path = home.state / "inputs.jsonl"
        return self._journals.setdefault(path, Journal(path))

    def _find_packed(self, locations: Sequence[Location], shards: Mapping[Path, Shard]) -> None:
        """One task for each shard finds where its files lie. Then any worker can decode them."""
        names, files = defaultdict[Shard, list[str]](list), dict[Location, PackedFile]()
        for each in locations:
            names[shards[each.path]].append(each.inside)
        for (shard, wanted), found in self.map_tasks("Listing shards", _packed, names.items()):
            for name in wanted:
                file = found if isinstance(found, Exception) else found[name]
                if isinstance(file, Exception):
                    self._found[Location(shard.path, inside=name)] = file
                else:
                    files[Location(shard.path, inside=name)] = file
        self._find("Checking records", probe, {x: files[x] for x in locations if x in files})

    def _find(
        self, title: str, function: Callable, items: Mapping[Location, object], *shared: object
    ) -> None:
        due = [pair for pair in items.items() if pair[0] not in self._found]
        with self.on_cpu():
            for (location, _), result in self.map_items(title, _decode, due, function, *shared):
                self._found[location] = result


def _decode(pair: tuple[Location, object], function: Callable, *shared: object) -> AudioFile:
    return function(pair[1], *shared)


def _packed(task: tuple[Shard, list[str]]) -> dict[str, PackedFile | Exception]:
    found = named_records(*task)
    return {name: x if isinstance(x, Exception) else x[0].sounds[x[1]] for name, x in found}


def _as_json(audio: AudioFile) -> list[Any]:
    """For a packed file, the last value says where it lies."""
    if not isinstance(audio.path, PackedFile):
        return audio.as_json()
    path, *rest = vars(audio.path).values()
    return [*audio.as_json(), [path.name, *rest]]


def _from_json(location: Location, shards: Mapping[Path, Shard], values: list[Any]) -> AudioFile:
    if not location.inside:
        return AudioFile.from_json(location.path, values)
    name, *rest = values[-1]
    file = shards[location.path].file_type(location.path.parent / name, *rest)
    return AudioFile.from_json(file, values[:-1])


def _excerpt(segment: tuple[AudioFile | Exception, Span]) -> AudioFile:
    audio, span = segment
    if isinstance(audio, Exception):
        raise audio
    return audio.excerpt(span)
