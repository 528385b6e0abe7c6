"""Filling a store with a corpus's masks."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dsense.audio.blocks import BLOCK_SECONDS
from dsense.corpus.base import Corpus
from dsense.corpus.listing import Listing
from dsense.corpus.spreadsheet import FAILURES_NAME, as_retry, failures_text
from dsense.fs.content import write_text
from dsense.fs.paths import remove
from dsense.inference.cache import CLEAN_WAVEFORM, NOISY_WAVEFORM, ORACLE_MASK, Layer, StoredBlock
from dsense.jobs.enhancing import Enhancement
from dsense.jobs.inputs import has_folder_members
from dsense.jobs.session import Session
from dsense.jobs.shard_work import ShardWork
from dsense.jobs.store_plan import StorePlan
from dsense.model import Model
from dsense.outcome import Outcome, counted, tally
from dsense.store.arrivals import Arrivals
from dsense.store.catalogue import LOCK, Store
from dsense.store.layout import LEDGER, Recipes
from dsense.store.losses import admit, refuse_lost_masks
from dsense.store.settled import SoundPage
from dsense.store.updating import update, widened

FAILURES = f"{LEDGER}/{FAILURES_NAME}"


class Extraction(NamedTuple):
    """`finished` counts the recordings of the `listing` that did not fail."""

    store: Store
    listing: Listing
    finished: int
    outcome: Outcome

    def blocks(self) -> dict[str, list[StoredBlock]]:
        """All at once: by finished recording, in order of time and then of channel."""
        failed, found = {x.id for x in self.outcome.failures}, defaultdict[str, list](list)
        for each in (x for x in self.store.stored_blocks() if x.info.listed):
            found[each.info.recording].append(each)
        for blocks in found.values():
            blocks.sort(key=lambda each: (each.info.start_sample, each.info.channel))
        ids = (x.id for each in self.listing.partitions for x in each.read().recordings)
        return {id: found[id] for id in ids if id in found and id not in failed}


def fill_store(
    session: Session,
    corpus: Listing | Corpus,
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

    It holds one partition of the corpus at a time, and then one page of the store.
    """
    listing = Listing.of(corpus)
    pipeline, failures_path, paired = model.pipeline, path / FAILURES, listing.has_clean
    if is_own_list := str(failures_path.resolve()) == str(listing.source.resolve()):
        listing, only_add = listing.changed(as_retry), True
    is_retry = is_own_list or bool(outputs and outputs.is_retry)
    recipes = {"algorithm": pipeline.recipes()}
    recipes |= {} if model.arrays is None else {"stacker": {pipeline.name: model.recipe()}}
    layers = _layers(recipes, paired=paired, waveforms=keep_waveforms or paired)
    if not layers:
        listing.first.require_pairs()  # with no members, there is nothing else to keep
    with Store.writing(path, pipeline.stft) as store:
        session.require_visible(store.path / LOCK)
        job = [str(listing.source), recipes, layers, only_add]
        # Members' files are not among a receipt's inputs.
        plan = StorePlan(listing, store, job, trusts=not (verify or has_folder_members(pipeline)))
        plan.read(session, pipeline, outputs.member_files if outputs else None)
        arrivals, settled = plan.arrivals, plan.settled
        options = {"only_add": only_add, "is_retry": is_retry, "overwrite": overwrite}
        failures = plan.failures + admit(store, arrivals, settled, recipes, **options)
        if not overwrite:
            keeps_pairs = only_add and not is_retry
            refuse_lost_masks(store, recipes, plan.recordings, keeps_pairs=keeps_pairs)
        arrivals.dropped |= {each.id for each in failures}
        work = ShardWork(session, store, model, layers, arrivals, outputs)
        if arrivals or settled.rows.any():
            described = widened(store.description, layers, recipes, pipeline, only_add=only_add)
            opened = update(store, described, arrivals, settled, only_add=only_add)
            for rows, kinds in opened.items():
                if (key := work.update_page(rows, verify=verify)) and kinds is not None:
                    settled.pages[rows.start] = SoundPage(key=key, kinds=kinds)
        failures = sorted({*failures, *work.failures})
        arrivals.dropped |= {each.id for each in failures}
        totals = plan.finish(work.worked_on)
        if not is_own_list:
            remove(failures_path)
            if failures:
                write_text(failures_path, failures_text(plan.unusable, failures))
    if outputs and outputs.due:
        _read_from_store(outputs, store, arrivals)
    outcome = Outcome(
        message=f"{tally('Extracted', totals.done, 'recording', totals.reused)} into {path}.",
        output=store.path,
        done=totals.done,
        reused=totals.reused,
        hours=totals.hours,
        failures=failures,
        notes=[*work.notes(), *unlisted_notes(store), *totals.notes],
    )
    return Extraction(store, listing, totals.done + totals.reused, outcome)


def unlisted_notes(store: Store) -> list[str]:
    count = store.count_unlisted()
    note = (
        f"{counted(count, 'block')} in {store.path} had gone, become unusable or been dropped by "
        f"--where at the last extraction. They are kept, but not trained on."
    )
    return [note] if count else []


def _layers(recipes: Recipes, *, paired: bool, waveforms: bool) -> list[Layer]:
    layers = [Layer("mask", name) for name in recipes["algorithm"]]
    if waveforms:
        layers += [NOISY_WAVEFORM, *(Layer("waveform", name) for name in recipes["algorithm"])]
    if paired:
        layers += [ORACLE_MASK, CLEAN_WAVEFORM]
    return layers + [Layer("stacker_mask", name) for name in recipes.get("stacker", ())]


def _read_from_store(outputs: Enhancement, store: Store, arrivals: Arrivals) -> None:
    """Have the outputs that remain use the stored arrays, so that no member runs twice."""
    stride = BLOCK_SECONDS * store.description.stft.sample_rate_hz
    stored = defaultdict[str, dict](dict)
    for rows in store.description.pages:
        given = arrivals.labels(rows)
        for each in store.page(rows).stored_blocks() if given else ():
            if each.index in given and (info := each.info).recording in outputs.due:
                stored[info.recording][info.start_sample // stride, info.channel] = each
    outputs.due |= {id: replace(outputs.due[id], stored=its) for id, its in stored.items()}
