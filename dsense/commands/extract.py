"""`extract`: run the enhancers over a corpus, into a store."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from dsense.cluster.cluster import ClusterOptions
from dsense.corpus.base import Corpus
from dsense.corpus.listing import Listing
from dsense.fs.paths import PathLike, as_path
from dsense.jobs.devices import check_device
from dsense.jobs.dry_run import estimate
from dsense.jobs.extracting import FAILURES, fill_store
from dsense.jobs.inputs import list_input
from dsense.jobs.session import Session
from dsense.model import Model
from dsense.outcome import Outcome, failures_note
from dsense.pipeline import DEFAULT_PIPELINE, Pipeline
from dsense.store.description import check_destination, describe


def extract(
    input: PathLike,
    store: PathLike,
    *,
    pipeline: PathLike | Pipeline | None = None,
    keep_waveforms: bool = False,
    verify: bool = False,
    where: str | None = None,
    overwrite: bool = False,
    allow_commands: bool = False,
    dry_run: bool = False,
    **cluster_options: Unpack[ClusterOptions],
) -> Outcome:
    """Store each enhancer's mask for each recording, and the oracle's where there is clean speech.

    `pipeline` is by default the store's own, or `ensemble-2013` for a new store. Only what is
    missing, damaged or out of date is computed. Paired data always keeps its waveforms;
    `keep_waveforms` keeps them for the rest. `verify` also reads the files that seem untouched.
    `overwrite` allows dropping masks that this pipeline cannot remake. `dry_run` only estimates.
    The masks of recordings that do not meet the condition `where` are kept, but not trained on.
    """
    path, options = as_path(store), {"keep_waveforms": keep_waveforms, "overwrite": overwrite}
    if pipeline is None and (found := describe(path)) and found.pipeline:
        pipeline = found.own_pipeline(path)
    model = Model(Pipeline.load(pipeline or DEFAULT_PIPELINE))
    listing = list_input(as_path(input), model.pipeline, allow_commands, where=where)
    model.pipeline.check()
    check_destination(path, model.pipeline.stft)

    def work(corpus: Listing | Corpus, path: Path) -> Outcome:
        return fill_store(session, corpus, path, model, None, verify=verify, **options).outcome

    with Session(**cluster_options) as session:
        check_device(session)
        if dry_run:
            outcome = estimate(session, listing, path.parent, work)
            return replace(outcome, notes=[*listing.notes, *outcome.notes])
        outcome = work(listing, path)
    is_listed = outcome.failures and listing.source != (listed := path.absolute() / FAILURES)
    return replace(
        outcome,
        notes=[*listing.notes, *outcome.notes, *failures_note(listed if is_listed else None)],
    )
