"""What there is to tell of the recordings that `enhance` wrote, and of those that failed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from dsense.corpus.base import Corpus
from dsense.corpus.spreadsheet import FAILURES_NAME, failures_text
from dsense.dsp.alignment import Correction
from dsense.errors import DsenseError, Failure
from dsense.fs.record import SHAR_STATE, OutputFolder
from dsense.inference.runner import Warnings
from dsense.jobs.export import Written
from dsense.jobs.inputs import correction_notes, rounded
from dsense.outcome import Outcome, counted, tally


@dataclass
class Tally:
    """Counts, and the ids of only the unusual recordings, so that it stays small."""

    n_recordings: int = 0
    seconds: float = 0.0
    n_outputs: int = 0
    n_limited: int = 0
    clipped_samples: dict[str, int] = field(default_factory=dict)
    other_audio: set[str] = field(default_factory=set)  # the fields that were only copied
    without_speech: list[str] = field(default_factory=list)
    member_failures: list[Failure] = field(default_factory=list)
    corrections: Counter[tuple[str, Correction]] = field(default_factory=Counter)

    def add(self, id: str, seconds: float, files: Sequence[Written], warnings: Warnings) -> None:
        self.n_recordings += 1
        self.seconds += seconds
        self.n_outputs += len(files)
        self.n_limited += sum(each.is_limited for each in files)
        if count := sum(each.clipped_samples for each in files):
            self.clipped_samples[id] = count
        self.without_speech += [] if files else [id]
        self.member_failures += (Failure.of(id, error) for error in warnings.failures)
        self.corrections.update(rounded(warnings.corrections))

    def merge(self, other: "Tally") -> None:
        for name, value in vars(other).items():
            if isinstance(value, dict | set):  # a Counter adds its counts
                vars(self)[name].update(value)
            else:
                vars(self)[name] += value

    def notes(self) -> Iterator[str]:
        yield from correction_notes(self.corrections.elements())
        if partial := len({each.id for each in self.member_failures}):
            yield f"Made {counted(partial, 'file')} from only the members that worked."
        if self.without_speech or self.n_outputs != self.n_recordings:
            utterances = counted(self.n_outputs, "utterance")
            yield f"--split made {utterances} of {counted(self.n_recordings, 'recording')}."
        if silent := sorted(self.without_speech):
            yield f"Found no speech in {counted(len(silent), 'recording')}: {some(silent)}."
        if self.other_audio:
            yield f"These audio fields were copied, not enhanced: {some(sorted(self.other_audio))}."
        if self.n_limited:
            yield f"{counted(self.n_limited, 'file')} stayed below --loudness, so as not to clip."
        if clipped := self.clipped_samples:
            yield (
                f"{counted(sum(clipped.values()), 'sample')} in {counted(len(clipped), 'file')} "
                f"clipped at full scale, most in {max(sorted(clipped), key=clipped.__getitem__)}."
            )

    def outcome(
        self,
        root: Path,
        noun: str,
        n_reused: int,
        *,
        failures: Sequence[Failure],
        notes: Sequence[str],
        facts: Mapping[str, object],
    ) -> Outcome:
        """Of a job that wrote into `root`. `facts` are added to those that are counted here."""
        return Outcome(
            message=f"{tally('Enhanced', self.n_recordings, noun, n_reused)} into {root}.",
            output=root,
            done=self.n_recordings,
            reused=n_reused,
            hours=self.seconds / 3600,
            failures=failures,
            notes=notes,
            facts={
                "clipped_samples": dict(sorted(self.clipped_samples.items())),
                "without_speech": sorted(self.without_speech),
                **facts,
            },
        )


def orphan_notes(kept: Sequence[str], pruned: Sequence[str]) -> Iterator[str]:
    why = "whose input is gone, or that other options made"
    if pruned:
        yield f"Deleted {counted(len(pruned), 'output')} {why}: {some(pruned)}."
    if kept:
        yield (
            f"Kept {counted(len(kept), 'output')} {why}: {some(kept)}. "
            f"--prune deletes such outputs, unless they were changed."
        )


def write_failures(
    folder: OutputFolder, corpus: Corpus, failures: Sequence[Failure], taken: Iterable[str] = ()
) -> Path | None:
    """Replace the job's list of failures. If the usual name is `taken`, or is another job's or the
    user's, the list has a longer one."""
    prefix = "cuts." if folder.state.name == SHAR_STATE else ""  # or lhotse takes it for a field
    names = [prefix + name for name in (FAILURES_NAME, f"failures-{folder.id[:8]}.csv")]
    folder.remove(names := [name for name in names if name not in taken])
    for name in (x for x in names if failures and not (folder.root / x).exists()):
        with suppress(DsenseError):  # another job took the name just now
            folder.write(name, failures_text(corpus, failures))
            return folder.root / name
    return None


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
