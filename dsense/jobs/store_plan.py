"""What a corpus brings to a store: the blocks of each partition, and whether they may go in."""

import itertools
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dsense.corpus.base import Corpus
from dsense.corpus.listing import Listing
from dsense.enhancers.folder import MemberFile
from dsense.errors import AudioError, Failure
from dsense.fs.content import digest
from dsense.fs.spill import DiskDict, DiskSet
from dsense.inference.cache import BlockInfo
from dsense.inference.members import channel_blocks
from dsense.jobs.inputs import member_files
from dsense.jobs.receipts import Receipts, stamps_of_audio
from dsense.jobs.session import Session, WrongDurations
from dsense.pipeline import Pipeline
from dsense.store.arrivals import Arrival, Arrivals
from dsense.store.catalogue import Store
from dsense.store.layout import block_label
from dsense.store.settled import Settled, pack_rows, unpack_rows

MemberFiles = Mapping[str, Mapping[str, MemberFile]]
"""By recording and then by member."""


class _Summary(NamedTuple):
    """JSON values for what came of a partition. `rows` are those of its finished recordings."""

    seen: list[Any]
    durations: list[Any]
    failed: Sequence[str] = ()
    n_finished: int = 0
    rows: str = pack_rows([])


class Totals(NamedTuple):
    """Of the recordings that did not fail. `hours` is the audio in those that were `done`."""

    done: int
    reused: int
    hours: float
    notes: list[str]


class StorePlan:
    """Call `read` to find the `arrivals`, and `finish` once the work is done.

    A partition that is untouched since the same `job` ended is `settled`, and only the recordings
    that failed in it arrive again. `unusable` has the recordings that failed, for their list.
    """

    def __init__(self, listing: Listing, store: Store, job: object, *, trusts: bool) -> None:
        self._listing, self._store, source = listing, store, listing.source
        bases = [source.parent, store.path]
        self._receipts = Receipts(store.state / "receipts", job, bases)
        self.settled = Settled(store, digest(job), trusts=trusts)
        self.arrivals = Arrivals(source, bases)
        self.failures, self.unusable = list[Failure](), Corpus(source, [])
        self._summaries, self._inputs = list[_Summary](), DiskDict()

    def read(self, session: Session, pipeline: Pipeline, files: MemberFiles | None) -> None:
        """Decode what may have changed. `files` are the members', if they are known already."""
        listing, store, rate_hz = self._listing, self._store, pipeline.stft.sample_rate_hz
        keys = [each.key for each in listing.partitions if each.key and self.settled.pages]
        valid = self._receipts.valid(session, keys) if keys else {}
        only_pairs, numbered = listing.has_clean, list(enumerate(listing.partitions))
        for number, partition in session.one_by_one("Checking files", numbered):
            old = _Summary(*valid[partition.key]) if partition.key in valid else None
            if old and self.settled.add(unpack_rows(old.rows)):
                listing.recall(number, old.seen)
                if number and not old.failed:  # the first has the whole corpus's failures
                    self._summaries.append(old)
                    continue
                corpus = _only(partition.read(), set(old.failed))
            else:
                old, corpus = None, partition.read()
            sides = [x for each in corpus.recordings for x in (each.noisy, each.clean) if x]
            if partition.key and not old:
                self._inputs[partition.key] = stamps_of_audio(sides)
            session.probe(sides, store)
            own = member_files(session, corpus, pipeline, store) if files is None else files
            arrivals, failures = _blocks(session, corpus, own, rate_hz, only_pairs=only_pairs)
            self.arrivals.add(number, arrivals)
            self.failures += failures
            self._keep_unusable(corpus, failed := {each.id for each in failures})
            durations = list(session.wrong_durations(corpus.recordings))
            summary = old or _Summary(listing.seen(number), durations)
            self._summaries.append(summary._replace(failed=sorted(failed)))

    def recordings(self) -> DiskSet:
        """The ids of those that were read, whether they are usable or not."""
        ids = DiskSet(each.id for each in self.unusable.recordings)
        ids.update(id for _, id, _ in self.arrivals)
        return ids

    def finish(self, worked_on: Container[str]) -> Totals:
        """Count the recordings, and leave what lets the next run pass over them."""
        done, n_finished, seconds, durations = 0, 0, 0.0, WrongDurations()
        partitions, arrivals = self._listing.partitions, self.arrivals
        failed = arrivals.dropped
        for number, (partition, old) in enumerate(zip(partitions, self._summaries, strict=True)):
            blocks = arrivals.of_part(number)
            finished = {id: length for _, id, length in blocks if id not in failed}
            worked = [length for id, length in finished.items() if id in worked_on]
            if late := {id for _, id, _ in blocks if id in failed}.difference(old.failed):
                self._keep_unusable(partition.read(), late)
            n_finished += old.n_finished + len(finished)
            done, seconds = done + len(worked), seconds + sum(worked)
            durations = durations.plus(WrongDurations(*old.durations))
            if partition.key in self._inputs:
                rows = [arrivals.row(label) for label, id, _ in blocks if id in finished]
                new = _Summary(*old[:2], [*old.failed, *late], len(finished), pack_rows(rows))
                self._receipts.save(partition.key, self._inputs[partition.key], new)
            elif partition.key and finished:  # some that had failed; the next run reads it afresh
                self._receipts.save(partition.key, None, old)
        self._receipts.keep_only(each.key for each in partitions)
        self.settled.save()
        return Totals(done, n_finished - done, seconds / 3600, durations.notes)

    def _keep_unusable(self, corpus: Corpus, ids: Collection[str]) -> None:
        if ids:
            self.unusable.recordings.extend(_only(corpus, ids).recordings)
            self.unusable.refused.extend(each for each in corpus.refused if each.id in ids)


def _only(corpus: Corpus, ids: Container[str]) -> Corpus:
    return replace(corpus, recordings=[each for each in corpus.recordings if each.id in ids])


def _blocks(
    session: Session,
    corpus: Corpus,
    files: MemberFiles,
    rate_hz: int,
    *,
    only_pairs: bool,
) -> tuple[list[Arrival], list[Failure]]:
    """The blocks of a probed corpus's usable recordings, and why the others are not usable."""
    arrivals, failures = [], [*corpus.rejected, *corpus.unpaired]
    for recording in (each for each in corpus.recordings if each.clean or not only_pairs):
        try:
            if (id := recording.id) != id.encode(errors="replace").decode():
                raise AudioError(f"{recording.noisy.name}: its name is not UTF-8. Rename it.")
            noisy = session.audio(recording.noisy)
            if clean := session.audio(recording.clean) if recording.clean else None:
                noisy.require_match(clean)
        except Exception as error:
            failures.append(Failure.of(id, error))
            continue
        blocks = channel_blocks(noisy, clean, files[id])
        for each in itertools.chain(*blocks):
            channel = each.channel if noisy.n_channels > 1 else None
            info = BlockInfo(
                label=block_label(id, channel, each.noisy.index if len(blocks) > 1 else None),
                recording=id,
                channel=each.channel,
                start_sample=each.noisy.start_seconds * rate_hz,
                n_samples=each.noisy.count_samples(rate_hz),
                noisy_digest=noisy.digest,
                clean_digest=clean.digest if clean else "",
                fingerprint=clean.fingerprint if clean else "",
                columns=recording.columns,
                member_files={name: file.digest for name, file in files[id].items()},
            )
            arrivals.append(Arrival(info, each, noisy.seconds))
    return arrivals, failures
