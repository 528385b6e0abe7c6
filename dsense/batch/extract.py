"""`extract`: run the enhancers over a corpus, into a store."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Unpack

from dsense.audio.folders import AudioFolder
from dsense.batch.cluster import Cluster, ClusterOptions
from dsense.batch.corrections import correction_notes
from dsense.batch.estimate import estimate
from dsense.batch.shard_work import ShardWork, update_shards
from dsense.batch.signals import Setup
from dsense.batch.sources import Sources, member_folders, read_input
from dsense.enhancers.runner import Source
from dsense.errors import AudioError, DsenseError, Failure
from dsense.manifests.corpus import Corpus, Recording
from dsense.manifests.failures import FAILURES_NAME, failures_text
from dsense.model import Model
from dsense.outcome import Outcome, counted, failures_note, tally
from dsense.pipeline import DEFAULT_PIPELINE, Pipeline
from dsense.places import PathLike, as_path, remove
from dsense.storage import write_text
from dsense.store.additions import refuse_losses
from dsense.store.catalogue import LOCK, Store
from dsense.store.cells import StoredRow
from dsense.store.description import LEDGER, check_destination, describe
from dsense.store.layout import (
    CLEAN_WAVEFORM,
    NOISY_WAVEFORM,
    ORACLE,
    Layer,
    Recipes,
    Row,
    row_label,
)


@dataclass(frozen=True)
class Extraction:
    """`sources` are those of the recordings that did not fail, by their rows' labels."""

    setup: Setup
    store: Store
    sources: Mapping[str, Source]
    outcome: Outcome

    @cached_property
    def rows(self) -> dict[str, list[tuple[Source, StoredRow]]]:
        """By recording, its rows' audio and their place in the store."""
        stored = {each.row.label: each for each in self.store.stored_rows()}
        rows: dict[str, list[tuple[Source, StoredRow]]] = {}
        for label, source in self.sources.items():
            rows.setdefault(source.id, []).append((source, stored[label]))
        return rows


def extract(
    input: PathLike,
    store: PathLike,
    *,
    pipeline: PathLike | Pipeline | None = None,
    keep_waveforms: bool = False,
    allow_commands: bool = False,
    verify: bool = False,
    dry_run: bool = False,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Write each enhancer's mask for each recording, and the oracle's where there is clean speech.

    `pipeline` is by default the store's own, or `ensemble-2013` for a new one. Only cells that are
    missing, damaged or out of date are computed. Paired data always keeps its waveforms;
    `keep_waveforms` keeps them for the rest. `verify` also reads the cells in files that seem
    untouched. `dry_run` only estimates the job.
    """
    if pipeline is None and (found := describe(as_path(store))) and found.pipeline:
        pipeline = found.own_pipeline(as_path(store))
    setup = Setup(Pipeline.load(pipeline or DEFAULT_PIPELINE))
    corpus = read_input(as_path(input), setup.pipeline, allow_commands)
    setup.pipeline.check()
    with Cluster(**where) as cluster:

        def work(corpus: Corpus, path: Path) -> Outcome:
            options = {
                "keep_waveforms": keep_waveforms,
                "only_add": corpus.is_retry,
                "verify": verify,
            }
            return fill_store(cluster, corpus, path, setup, **options).outcome

        if dry_run:
            check_destination(as_path(store), setup.pipeline.stft)
            return estimate(cluster, corpus, as_path(store).parent, work)
        outcome = work(corpus, as_path(store))
    listed = _failures_path(as_path(store), corpus) if outcome.failures else None
    return replace(outcome, notes=[*outcome.notes, *failures_note(listed)])


def fill_store(
    cluster: Cluster,
    corpus: Corpus,
    path: Path,
    setup: Setup,
    *,
    keep_waveforms: bool = False,
    only_add: bool = False,
    verify: bool = False,
) -> Extraction:
    pipeline, recipes = setup.pipeline, _recipes(setup.pipeline, setup.model)
    layers = _layers(recipes, paired=corpus.has_clean, waveforms=keep_waveforms or corpus.has_clean)
    if not layers:
        corpus.require_pairs()  # with no members, there is nothing else to keep
    folders = member_folders(pipeline, corpus.source)
    with Store.writing(path, pipeline.stft) as store:
        cluster.require_visible(store.path / LOCK)
        rows, sources, failures = _plan(cluster, corpus, folders, store)
        work = ShardWork()
        if only_add:
            refuse_losses(store, rows, recipes, is_retry=corpus.is_retry)
        if rows:
            store.update(rows, layers, recipes, pipeline, only_add=only_add)
        setup = Setup(pipeline, setup.model, store.cells())
        if rows:
            work = update_shards(cluster, store, setup, layers, sources, verify=verify)
        failures += work.failures
        if listed := _failures_path(store.path, corpus):
            remove(listed)
            if failures:
                write_text(listed, failures_text(corpus, sorted(set(failures))))

    failed = {failure.id for failure in failures}
    sources = {label: each for label, each in sources.items() if each.id not in failed}
    finished, done = {each.id for each in sources.values()}, len(work.worked_on - failed)
    undone = ((name, each) for (_, name), each in work.undone.items())
    outcome = Outcome(
        message=f"{tally('Extracted', done, 'recording', len(finished) - done)} into {path}.",
        output=store.path,
        done=done,
        reused=len(finished) - done,
        failures=sorted(set(failures)),
        notes=[*correction_notes(undone), *unlisted_notes(store)],
    )
    return Extraction(setup, store, sources, outcome)


def unlisted_notes(store: Store) -> list[str]:
    count = sum(not row.listed for row in store.rows)
    note = (
        f"{counted(count, 'row')} in {store.path} had gone or become unusable by the last "
        f"extraction. They are kept, but not trained on."
    )
    return [note] if count else []


def _failures_path(store: Path, corpus: Corpus) -> Path | None:
    """None where that file is the input."""
    path = store / LEDGER / FAILURES_NAME
    return None if str(path.resolve()) == str(corpus.source.resolve()) else path


def _recipes(pipeline: Pipeline, model: Model | None) -> Recipes:
    own_mask = {"stacker": {pipeline.name: model.recipe()}} if model else {}
    return {"algorithm": pipeline.recipes(), **own_mask}


def _layers(recipes: Recipes, *, paired: bool, waveforms: bool) -> list[Layer]:
    layers = [Layer("mask", name) for name in recipes["algorithm"]]
    if waveforms:
        layers += [NOISY_WAVEFORM, *(Layer("waveform", name) for name in recipes["algorithm"])]
    if paired:
        layers += [ORACLE, CLEAN_WAVEFORM]
    return layers + [Layer("stacker_mask", name) for name in recipes.get("stacker", ())]


def _plan(
    cluster: Cluster, corpus: Corpus, folders: dict[str, AudioFolder], store: Store
) -> tuple[list[Row], dict[str, Source], list[Failure]]:
    """The rows of the usable recordings, their audio by label, and why the others are not."""
    failures = [*corpus.rejected, *corpus.unpaired]
    recordings = [each for each in corpus.recordings if each.clean or not corpus.has_clean]
    sides = (side for each in recordings for side in (each.noisy, each.clean) if side)
    found = Sources(cluster, recordings, sides, folders, store.probe_cache)
    probed = found.probed
    rows, sources = [], dict[str, Source]()
    for recording in recordings:
        try:
            if recording.id != recording.id.encode(errors="replace").decode():
                raise AudioError(f"{recording.noisy.path}: its name is not UTF-8. Rename it.")
            noisy = probed[recording.noisy]
            clean = probed[recording.clean] if recording.clean else None
            noisy.require_samples()
            if clean:
                clean.require_samples()
                noisy.require_match(clean)
        except Exception as error:
            failures.append(Failure.of(recording.id, error))
            continue
        parts = found.of(recording.id, noisy, clean)
        for source in parts:
            row = _row(recording, source, parts[-1], store.description.stft.sample_rate_hz)
            if sources.setdefault(row.label, source) is not source:
                raise DsenseError(
                    f"{corpus.source}: {sources[row.label].id} and {source.id} would both have a "
                    f"row named {row.label}. Rename one."
                )
            rows.append(row)
    return rows, sources, failures


def _row(recording: Recording, source: Source, last: Source, rate_hz: int) -> Row:
    block, clean = source.noisy, source.clean and source.clean.audio
    channel = source.channel if last.channel else None
    return Row(
        label=row_label(recording.id, channel, block.index if last.noisy.index else None),
        recording=recording.id,
        channel=source.channel,
        start_sample=block.start_seconds * rate_hz,
        n_samples=block.count_samples(rate_hz),
        noisy_digest=block.audio.digest,
        clean_digest=clean.digest if clean else "",
        speech=clean.likeness if clean else "",
        columns=recording.columns,
        premade={name: each.digest for name, each in source.premade.items()},
    )
