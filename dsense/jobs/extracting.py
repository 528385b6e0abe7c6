"""Filling a store with a corpus's masks: its blocks, and the work on each shard."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from dsense.corpus.base import Corpus
from dsense.corpus.spreadsheet import FAILURES_NAME, as_retry, failures_text
from dsense.dsp.alignment import Correction
from dsense.errors import AudioError, DsenseError, Failure
from dsense.fs.content import write_text
from dsense.fs.journal import Journal
from dsense.fs.paths import files_below, remove
from dsense.inference.cache import (
    CLEAN_WAVEFORM,
    NOISY_WAVEFORM,
    ORACLE_MASK,
    BlockInfo,
    Layer,
    StoredBlock,
)
from dsense.inference.members import ChannelBlock, channel_blocks
from dsense.inference.runner import enhance_block
from dsense.inference.signals import Signals
from dsense.jobs.enhancing import Enhancement
from dsense.jobs.inputs import correction_notes, member_files
from dsense.jobs.rendering import Rendered, Task, write_draft
from dsense.jobs.session import Session
from dsense.model import Model
from dsense.outcome import Outcome, counted, tally
from dsense.store.catalogue import LOCK, Store
from dsense.store.costs import KEPT_TIMINGS, record_costs
from dsense.store.description import LEDGER
from dsense.store.layout import LedgerEntry, Recipes, block_label
from dsense.store.losses import blocked_by_other_masks, refuse_losses
from dsense.store.shards import ArrayReader, Shard
from dsense.tasks.workers import WorkerDiedError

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


class _ShardTask(NamedTuple):
    """`audio` is that of the blocks to work on, by label. `outputs` are due too, by recording."""

    number: int
    blocks: list[StoredBlock]
    audio: Mapping[str, ChannelBlock]
    outputs: Mapping[str, Task]


@dataclass
class _Work:
    """What came of some shards: the recordings `worked_on`, and each member's corrections."""

    worked_on: set[str] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)
    corrections: dict[tuple[int, str], Correction] = field(default_factory=dict)
    timings: list[tuple[str, float]] = field(default_factory=list)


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
        infos, audio, failures = _plan(session, corpus, model, store)
        if only_add:
            is_retry = is_own_list or bool(outputs and outputs.is_retry)
            refuse_losses(store, infos, recipes, is_retry=is_retry, overwrite=overwrite)
        if not overwrite:
            failures += blocked_by_other_masks(store, infos, recipes)
        failed, work = {each.id for each in failures}, _Work()
        if infos := [each for each in infos if each.recording not in failed]:
            store.update(infos, layers, recipes, pipeline, only_add=only_add)
            audio = {each.label: audio[each.label] for each in infos}
            work = _update_shards(session, store, model, layers, audio, outputs, verify)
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
    outcome = Outcome(
        message=f"{tally('Extracted', done, 'recording', len(finished) - done)} into {path}.",
        output=store.path,
        done=done,
        reused=len(finished) - done,
        failures=failures,
        notes=[*correction_notes(corrections), *unlisted_notes(store)],
    )
    return Extraction(store, finished, outcome)


def unlisted_notes(store: Store) -> list[str]:
    count = sum(not each.listed for each in store.blocks)
    note = (
        f"{counted(count, 'block')} in {store.path} had gone or become unusable by the last "
        f"extraction. They are kept, but not trained on."
    )
    return [note] if count else []


def _layers(recipes: Recipes, *, paired: bool, waveforms: bool) -> list[Layer]:
    layers = [Layer("mask", name) for name in recipes["algorithm"]]
    if waveforms:
        layers += [NOISY_WAVEFORM, *(Layer("waveform", name) for name in recipes["algorithm"])]
    if paired:
        layers += [ORACLE_MASK, CLEAN_WAVEFORM]
    return layers + [Layer("stacker_mask", name) for name in recipes.get("stacker", ())]


def _plan(
    session: Session, corpus: Corpus, model: Model, store: Store
) -> tuple[list[BlockInfo], dict[str, ChannelBlock], list[Failure]]:
    """The blocks of the usable recordings, their audio by label, and why the others are not."""
    failures, rate_hz = [*corpus.rejected, *corpus.unpaired], model.pipeline.stft.sample_rate_hz
    session.probe((x for each in corpus.recordings for x in (each.noisy, each.clean) if x), store)
    files = member_files(session, corpus, model.pipeline, store)
    infos, audio = dict[str, BlockInfo](), {}
    for recording in (each for each in corpus.recordings if each.clean or not corpus.has_clean):
        try:
            if (id := recording.id) != id.encode(errors="replace").decode():
                raise AudioError(f"{recording.noisy.path}: its name is not UTF-8. Rename it.")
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
    places = {
        (x.info.recording, x.info.start_sample, x.info.channel): x
        for x in store.stored_blocks()
        if x.info.label in labels
    }
    rate_hz = store.description.stft.sample_rate_hz
    for id, task in outputs.due.items():
        blocks = [
            [(x, places.get((id, x.noisy.start_seconds * rate_hz, x.channel))) for x, _ in block]  # type: ignore[misc]
            for block in task.blocks
        ]
        outputs.due[id] = replace(task, blocks=blocks)


def _update_shards(
    session: Session,
    store: Store,
    model: Model,
    layers: Sequence[Layer],
    audio: Mapping[str, ChannelBlock],
    outputs: Enhancement | None,
    verify: bool,
) -> _Work:
    """Only the shards that lack an array, have a stale one or were touched; to `verify`, all."""
    size, total, checked = store.description.rows_per_shard, _Work(), list[list[str]]()
    journal, due_outputs = Journal(store.state / "shards.jsonl"), outputs.due if outputs else {}

    def task_for(shard: int, only: str | None) -> _ShardTask:
        blocks = store.stored_blocks(indices=range(shard * size, (shard + 1) * size))
        infos = [x.info for x in blocks if x.info.label in audio and only in (None, x.info.label)]
        due = {x.recording: due_outputs[x.recording] for x in infos if x.recording in due_outputs}
        return _ShardTask(shard, blocks, {x.label: audio[x.label] for x in infos}, due)

    def carry_out(title: str, shards: Mapping[int, str | None]) -> list[_ShardTask]:
        """Returns the tasks under which workers died."""
        fatal, shared = [], (model, store.reader, layers, store.description.recipes, claim)
        tasks = itertools.starmap(task_for, shards.items())
        for task, result in session.map_tasks(title, _update, tasks, *shared, count=len(shards)):
            if isinstance(result, WorkerDiedError) and len(task.audio) > 1:
                fatal.append(task)
            elif isinstance(result, Exception):
                ids = (x.info.recording for x in task.blocks if x.info.label in task.audio)
                total.failures += [Failure.of(id, result) for id in ids]
            else:
                entries, stamps, work, rendered = result
                store.record(entries, work.corrections)
                checked.append([str(task.number), store.shard_key(task.number, stamps)])
                total.worked_on |= work.worked_on
                total.failures += work.failures
                total.corrections |= work.corrections
                total.timings = [*total.timings, *work.timings][-KEPT_TIMINGS * len(layers) :]
                if outputs and rendered:
                    outputs.publish([(task.outputs[id], each) for id, each in rendered.items()])
        return fatal

    variables = store.description.variables
    stamps = {
        f"{x}/{name}": its for x in variables for name, its in files_below(store.path / x).items()
    }
    for name in (each for each in stamps if each.endswith(".partial")):  # from killed writers
        remove(store.path / name)
    unfinished = {index // size for index in store.unfinished(layers, audio)}
    due = [
        x
        for x in range(-(-len(store.blocks) // size))
        if verify or x in unfinished or journal.find(str(x), store.shard_key(x, stamps)) is None
    ]
    claim = store.reader.claim() if due else ""
    try:
        fatal = carry_out("Extracting masks", dict.fromkeys(due))
        # Block by block, so that the one to blame fails alone. A shard has one writer at a time.
        for place in range(size if fatal else 0):
            labels = {x.number: label for x in fatal for label in list(x.audio)[place:][:1]}
            carry_out("Extracting block by block", labels)
    finally:
        store.save_records()
        journal.compact()
        journal.add(checked)
    record_costs(store.path, total.timings)
    return total


def _update(
    task: _ShardTask,
    model: Model,
    reader: ArrayReader,
    layers: Sequence[Layer],
    recipes: Recipes,
    claim: str,
) -> tuple[dict[tuple[int, Layer], LedgerEntry], dict[str, str], _Work, dict[str, Rendered]]:
    shard, work, rendered = Shard(reader, task.blocks, recipes, claim), _Work(), {}

    def fill(stored: StoredBlock) -> Signals:
        signals, id = Signals(model, task.audio[stored.info.label], stored), stored.info.recording
        for layer in (each for each in layers if each not in stored):
            work.worked_on.add(id)
            try:
                values = signals[layer]
            except Exception as error:
                work.failures.append(Failure.of(id, error))
            else:
                # A stacker's mask from only some of its members must not pass as finished.
                if layer.variable != "stacker_mask" or signals.present.all():
                    shard.put(stored, layer, values)
        members = signals.members
        work.corrections |= {(stored.index, name): x for name, x in members.corrections.items()}
        work.timings += members.timings.items()
        return signals

    wanted = (each for each in shard.blocks if each.info.label in task.audio)
    for id, group in itertools.groupby(wanted, lambda each: each.info.recording):
        blocks, output = list(group), task.outputs.get(id)
        filled = map(fill, blocks)
        if output and len(blocks) == len(output.blocks) * output.audio.n_channels:
            # The whole recording is here, so the stacker's mask and its output take one pass.
            channels = (itertools.islice(filled, output.audio.n_channels) for _ in output.blocks)
            with suppress(DsenseError):  # it stays due, and then fails with its cause
                rendered[id] = write_draft(
                    output, (enhance_block(x, output.floor) for x in channels)
                )
        for _ in filled:
            pass
    shard.flush()
    return shard.entries, shard.stamps(), work, rendered
