"""Adding up the partitions of `enhance`: their receipts, the manifest, and the outcome."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from dsense.corpus.base import Corpus, Recording
from dsense.corpus.listing import Listing
from dsense.errors import Failure
from dsense.fs.content import digest
from dsense.fs.spill import DiskSet
from dsense.jobs.adopting import unused_outputs
from dsense.jobs.manifests import Manifest
from dsense.jobs.naming import possible_ids
from dsense.jobs.partition_outputs import Destination, PartitionOutputs
from dsense.jobs.receipts import Receipts, stamps_of
from dsense.jobs.session import Session, WrongDurations
from dsense.jobs.tally import Tally, orphan_notes, write_failures
from dsense.outcome import Outcome, counted, failures_note


class _Summary(NamedTuple):
    """What there is to tell of a partition, even on a run that skips it."""

    n_recordings: int
    without_speech: list[str]
    empty_files: list[str]
    wrong_durations: WrongDurations
    has_records: bool
    seen: list[Any]


class Gathering:
    """What `enhance` keeps of the partitions that it has finished or skipped.

    What has an item for each recording is in their receipts. A lone partition has no receipt, as
    it would save only a moment.
    """

    def __init__(self, listing: Listing, destination: Destination) -> None:
        self._listing, self._destination, self._folder = listing, destination, destination.folder
        self.manifest = Manifest(listing.first, destination.export, is_retry=destination.is_retry)
        self.has_receipts, self._has_unread_rows = len(listing.partitions) > 1, False
        self._keys = [digest(x.key, None if x.key else n) for n, x in enumerate(listing.partitions)]
        self._summaries, self._lone = dict[int, _Summary](), dict[str, Any]()
        self._tally, self._n_reused, self._with_old_outputs = Tally(), 0, list[str]()
        self._failures, self._failed = list[Failure](), list[Recording]()
        self._unused: list[list[str]] | None = None

    @property
    def is_unchanged(self) -> bool:
        """Whether the job as a whole has a valid receipt too."""
        return self._unused is not None

    def skip_unchanged(self, session: Session, settings: object) -> list[int]:
        """Returns the numbers of the other partitions."""
        folder, export, *rest = self._destination
        settings = [settings, folder.job, str(folder.root), export.key(), rest]
        bases = [self._listing.source.parent, folder.root]
        self._receipts = Receipts(folder.receipts, settings, bases)
        may_skip = self.has_receipts and folder.has_record  # receipts stand for its entries
        valid = self._receipts.valid(session, self._keys) if may_skip else {}
        for number, key in enumerate(self._keys):
            if key in valid:
                summary = self._summaries[number] = _Summary(*valid[key])
                self._listing.recall(number, summary.seen)
                self._n_reused += summary.n_recordings
                self._tally.without_speech += summary.without_speech
        if len(self._summaries) == len(self._keys):
            self._unused = self._receipts.valid(session, [key := digest(self._keys)]).get(key)
        if not self.is_unchanged:  # before any output changes
            self._receipts.keep_only(valid)
        return [number for number in range(len(self._keys)) if number not in self._summaries]

    def has(self, number: int) -> bool:
        return number in self._summaries

    def inputs(self) -> Iterator[Path | str]:
        """Every file of the corpus."""
        for number, partition in enumerate(self._listing.partitions):
            is_kept = self.has_receipts and number in self._summaries
            yield from self._detail(number, "inputs") if is_kept else partition.read().files()

    def skipped_names(self) -> Iterator[tuple[Mapping[str, str], list[str]]]:
        """For each skipped partition, its outputs' names by id, and the ids that are cut."""
        return (self._detail(number, "names") for number in self._summaries)

    def add(
        self,
        session: Session,
        number: int,
        outputs: PartitionOutputs,
        stamps: Mapping[str, str] | None,
    ) -> None:
        """Finish a partition. `stamps` are those that its inputs had before they were read."""
        folder, corpus, contents = self._folder, outputs.corpus, outputs.finish(session)
        failed = {each.id for each in (*outputs.failures, *outputs.tally.member_failures)}
        self._failures += outputs.failures
        self._failed += (x for x in corpus.recordings + corpus.refused if x.id in failed)
        olds = outputs.names.keys() & {each.id for each in outputs.failures}
        self._with_old_outputs += (x for x in olds if (folder.root / outputs.names[x]).exists())
        # A row that cannot be read may be that of any output.
        self._has_unread_rows |= bool(corpus.rewriter and corpus.rejected)
        self._tally.merge(outputs.tally)
        self._n_reused += outputs.n_reused
        summary = self._summaries[number] = _Summary(
            len(outputs.finished),
            outputs.tally.without_speech,
            [str(x.audio) for x in outputs.finished.values() if not x.audio.n_samples],
            outputs.wrong_durations,
            not corpus.shards and any(each.noisy.inside for each in corpus.recordings),
            self._listing.seen(number),
        )
        details: dict[str, object] = {
            "files": (files := outputs.files()),
            "dropped": [each.id for each in corpus.dropped],
            "manifest": {name: content.decode("latin-1") for name, content in contents.items()},
        }
        if not self.has_receipts:
            self._lone = details
            return
        details |= {
            "names": [outputs.names, outputs.cut_ids],
            "inputs": [*map(str, corpus.files())],
        }
        made = {f"{folder.root}/{x}": entry.stamp for x in files if (entry := folder.entry(x))}
        stamps = None if failed or outputs.is_overtaken() else stamps
        self._receipts.save(self._keys[number], stamps, summary, details, made)

    def outcome(self, stored: Outcome | None, *, prune: bool) -> Outcome:
        """Write the lists, and delete what is to be pruned. All partitions must be in."""
        folder, failed, listed = self._folder, {each.id for each in self._failures}, None
        of_store = stored.failures if stored else ()
        failures = sorted({*self._failures, *self._tally.member_failures, *of_store})
        pruned = list[str]()
        if self._unused and not prune:  # no receipt tells that another INPUT has gone
            orphans, of_dropped = self._unused
        else:
            self.manifest.write(folder, self._manifest_contents)
            orphans, of_dropped = self._find_unused(failed)
            pruned = folder.remove(orphans) if prune else []
            orphans = sorted(set(orphans).difference(pruned))
            if not (self._destination.only_name or self._destination.is_retry):
                first = self._listing.first  # which has those that a store failed
                known = Corpus(first.source, [*first.recordings, *self._failed])
                listed = write_failures(folder, known, failures, self.manifest.names)
            if self.has_receipts and not failures:
                names = (*self.manifest.names, *orphans, *of_dropped)
                stamps = stamps_of([folder.record, *(folder.root / name for name in names)])
                self._receipts.save(digest(self._keys), stamps, [orphans, of_dropped])
        return self._tally.outcome(
            folder.root,
            "file",
            self._n_reused,
            failures=failures,
            notes=[
                *(stored.notes if stored else self._wrong_durations().notes),
                *self._tally.notes(),
                *self._notes(of_dropped, prune),
                *orphan_notes(orphans, pruned),
                *failures_note(listed),
            ],
            facts={**self._listing.dropped.facts, "without_input": orphans, "pruned": pruned},
        )

    def _detail(self, number: int, name: str) -> Any:
        if self.has_receipts:
            return self._receipts.detail(self._keys[number], name)
        return self._lone[name]

    def _details(self, name: str) -> Iterator[Any]:
        return (self._detail(number, name) for number in range(len(self._keys)))

    def _manifest_contents(self) -> Iterator[dict[str, bytes]]:
        for texts in self._details("manifest"):
            yield {name: text.encode("latin-1") for name, text in texts.items()}

    def _find_unused(self, failed: set[str]) -> tuple[list[str], list[str]]:
        """This job's outputs whose inputs are gone, and those of the recordings that `--where`
        dropped. A recording that failed is neither."""
        if self._destination.is_retry or self._destination.only_name or self._has_unread_rows:
            return [], []
        current = DiskSet(itertools.chain.from_iterable(self._details("files")))
        current.update(self.manifest.names)
        unused = unused_outputs(self._folder, self._listing.source, current)
        gone, of_dropped = list[str](), list[str]()
        dropped = DiskSet(itertools.chain.from_iterable(self._details("dropped")) if unused else ())
        for name in unused:
            if failed.isdisjoint(ids := possible_ids(name)):
                (of_dropped if any(id in dropped for id in ids) else gone).append(name)
        return gone, of_dropped

    def _wrong_durations(self) -> WrongDurations:
        total = WrongDurations()
        for _, summary in sorted(self._summaries.items()):
            total = total.plus(WrongDurations(*summary.wrong_durations))
        return total

    def _notes(self, of_dropped: list[str], prune: bool) -> Iterator[str]:
        for audio in (x for _, each in sorted(self._summaries.items()) for x in each.empty_files):
            yield f"{audio}: empty; it holds no samples, and nor does its output."
        if self._destination.is_retry and self._tally.n_recordings:
            yield "Repeat the first command to add these to its manifest and clear its failures."
        if stale := self._with_old_outputs:
            yield f"{counted(len(stale), 'failed item')} kept an old output, such as {min(stale)}."
        if any(each.has_records for each in self._summaries.values()):
            yield "The records became files. To keep all their other fields, pass --shards."
        if of_dropped:
            yield (
                f"Kept {counted(len(of_dropped), 'earlier output')} of recordings that --where "
                f"dropped, such as {min(of_dropped)}. The new manifest does not list them."
            )
        if prune and self._has_unread_rows:
            yield "Nothing was deleted, because some rows of the manifest cannot be read."
