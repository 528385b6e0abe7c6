"""Filling a store with a corpus's masks."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dsense.audio.blocks import BLOCK_SECONDS
from dsense.corpus.base import Corpus
from dsense.corpus.spreadsheet import FAILURES_NAME, as_retry, failures_text
from dsense.errors import AudioError, DsenseError, Failure
from dsense.fs.content import write_text
from dsense.fs.paths import remove
from dsense.inference.cache import (
    CLEAN_WAVEFORM,
    NOISY_WAVEFORM,
    ORACLE_MASK,
    BlockInfo,
    Layer,
    StoredBlock,
)
from dsense.inference.members import ChannelBlock, channel_blocks
from dsense.jobs.enhancing import Enhancement
from dsense.jobs.inputs import correction_notes, member_files
from dsense.jobs.session import Session
from dsense.jobs.shard_work import ShardWork, update_shards
from dsense.model import Model
from dsense.outcome import Outcome, counted, tally
from dsense.store.catalogue import LOCK, Store
from dsense.store.layout import LEDGER, Recipes, block_label
from dsense.store.losses import (
    admit_input,
    blocked_by_other_masks,
    refuse_lost_masks,
    refuse_lost_pairs,
)

FAILURES = f"{LEDGER}/{FAILURES_NAME}"


class Extraction(NamedTuple):
    """`finished` has the ids of the recordings that did not fail."""

    store: Store
    finished: Sequence[str]
    outcome: Outcome

    def blocks(self) -> dict[str, list[StoredBlock]]:
        """By finished recording, in order of time and then of channel."""
        found = {id: list[StoredBlock]() for id in self.finished}
        for each in self.store.stored_blocks():
            if each.info.listed and each.info.recording in found:
                found[each.info.recording].append(each)
        for blocks in found.values():
            blocks.sort(key=lambda each: (each.info.start_sample, each.info.channel))
        return found


def fill_store(
    session: Session,
    corpus: Corpus,
    path: Path,
    model: Model,
    outputs: Enhancement | None = None,
    *,
    keep_waveforms: bool = False,
    only_add: bool = False,
    verify: bool = False,
    overwrite: bool = False,
) -> Extraction:
    """Compute the arrays that are missing, stale or damaged. Unless `only_add`, the store's other
    blocks become unlisted. The `outputs` that are due are made in the same pass where they can be.
    """
    pipeline, failures_path = model.pipeline, path / FAILURES
    if is_own_list := str(failures_path.resolve()) == str(corpus.source.resolve()):
        corpus, only_add = as_retry(corpus), True
    recipes = {"algorithm": pipeline.recipes()}
    recipes |= {} if model.arrays is None else {"stacker": {pipeline.name: model.recipe()}}
    layers = _layers(recipes, paired=corpus.has_clean, waveforms=keep_waveforms or corpus.has_clean)
    if not layers:
        corpus.require_pairs()  # with no members, there is nothing else to keep
    with Store.writing(path, pipeline.stft) as store:
        session.require_visible(store.path / LOCK)
        infos, audio, failures = _plan(session, corpus, model, store, outputs)
        is_retry = is_own_list or bool(outputs and outputs.is_retry)
        if only_add:
            refuse_lost_pairs(store, infos, is_retry=is_retry)
        admit_input(store, corpus.source, infos, overwrite=overwrite or is_retry)
        if not overwrite:
            ids, keeps_pairs = {each.id for each in corpus.recordings}, only_add and not is_retry
            refuse_lost_masks(
                store,
                recipes,
                lambda x: x.recording in ids and not (keeps_pairs and x.clean_digest),
            )
            failures += blocked_by_other_masks(store, infos, recipes)
        failed, work = {each.id for each in failures}, ShardWork()
        if infos := [each for each in infos if each.recording not in failed]:
            store.update(infos, layers, recipes, pipeline, only_add=only_add)
            audio = {each.label: audio[each.label] for each in infos}
            work = update_shards(session, store, model, layers, audio, outputs, verify)
        failures = sorted({*failures, *work.failures})
        if not is_own_list:
            remove(failures_path)
            if failures:
                write_text(failures_path, failures_text(corpus, failures))
    failed = {each.id for each in failures}
    infos = [each for each in infos if each.recording not in failed]
    finished, done = list(dict.fromkeys(x.recording for x in infos)), len(work.worked_on - failed)
    if outputs and outputs.due:
        _read_from_store(outputs, store, infos)
    corrections = ((name, each) for (_, name), each in work.corrections.items())
    processed = (x for x in corpus.recordings if x.id in work.worked_on and x.id not in failed)
    outcome = Outcome(
        message=f"{tally('Extracted', done, 'recording', len(finished) - done)} into {path}.",
        output=store.path,
        done=done,
        reused=len(finished) - done,
        hours=sum(session.audio(each.noisy).seconds for each in processed) / 3600,
        failures=failures,
        notes=[
            *correction_notes(corrections),
            *_pair_notes(work),
            *unlisted_notes(store),
            *session.duration_notes(corpus.recordings),
        ],
    )
    return Extraction(store, finished, outcome)


def unlisted_notes(store: Store) -> list[str]:
    count = sum(not each.listed for each in store.blocks)
    note = (
        f"{counted(count, 'block')} in {store.path} had gone, become unusable or been dropped by "
        f"--where at the last extraction. They are kept, but not trained on."
    )
    return [note] if count else []


def _pair_notes(work: ShardWork) -> Iterator[str]:
    found = work.pair_corrections
    if ids := {id for id, each in found if each.delay_seconds}:
        yield f"Aligned {counted(len(ids), 'pair')} with a small delay, such as {min(ids)}."
    if ids := {id for id, each in found if each.gain != 1}:
        yield f"Matched the level or polarity of {counted(len(ids), 'pair')}, such as {min(ids)}."


def _layers(recipes: Recipes, *, paired: bool, waveforms: bool) -> list[Layer]:
    layers = [Layer("mask", name) for name in recipes["algorithm"]]
    if waveforms:
        layers += [NOISY_WAVEFORM, *(Layer("waveform", name) for name in recipes["algorithm"])]
    if paired:
        layers += [ORACLE_MASK, CLEAN_WAVEFORM]
    return layers + [Layer("stacker_mask", name) for name in recipes.get("stacker", ())]


def _plan(
    session: Session, corpus: Corpus, model: Model, store: Store, outputs: Enhancement | None
) -> tuple[list[BlockInfo], dict[str, ChannelBlock], list[Failure]]:
    """The blocks of the usable recordings, their audio by label, and why the others are not."""
    failures, rate_hz = [*corpus.rejected, *corpus.unpaired], model.pipeline.stft.sample_rate_hz
    session.probe((x for each in corpus.recordings for x in (each.noisy, each.clean) if x), store)
    files = (
        outputs.member_files if outputs else member_files(session, corpus, model.pipeline, store)
    )
    infos, audio = dict[str, BlockInfo](), {}
    for recording in (each for each in corpus.recordings if each.clean or not corpus.has_clean):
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
            label = block_label(id, channel, each.noisy.index if len(blocks) > 1 else None)
            if label in infos:
                raise DsenseError(
                    f"{corpus.source}: {infos[label].recording} and {id} would both have a block "
                    f"named {label}. Rename one."
                )
            audio[label], infos[label] = (
                each,
                BlockInfo(
                    label=label,
                    recording=id,
                    channel=each.channel,
                    start_sample=each.noisy.start_seconds * rate_hz,
                    n_samples=each.noisy.count_samples(rate_hz),
                    noisy_digest=noisy.digest,
                    clean_digest=clean.digest if clean else "",
                    fingerprint=clean.fingerprint if clean else "",
                    columns=recording.columns,
                    member_files={name: file.digest for name, file in files[id].items()},
                ),
            )
    return list(infos.values()), audio, failures


def _read_from_store(outputs: Enhancement, store: Store, infos: Sequence[BlockInfo]) -> None:
    """Have the outputs that remain use the stored arrays, so that no member runs twice."""
    labels = {each.label for each in infos if each.recording in outputs.due}
    stride, stored = (
        BLOCK_SECONDS * store.description.stft.sample_rate_hz,
        defaultdict[str, dict](dict),
    )
    for each in (x for x in store.stored_blocks() if x.info.label in labels):
        stored[each.info.recording][each.info.start_sample // stride, each.info.channel] = each
    outputs.due |= {id: replace(outputs.due[id], stored=its) for id, its in stored.items()}
