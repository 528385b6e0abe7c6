"""`enhance`: write a cleaner copy of each recording."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from dsense.cluster.cluster import ClusterOptions
from dsense.corpus.base import Corpus
from dsense.corpus.shards.finding import shards_among
from dsense.errors import DsenseError
from dsense.fs.paths import PathLike, as_path
from dsense.fs.record import OutputFolder
from dsense.inference.add_back import AddBack
from dsense.jobs.devices import check_device
from dsense.jobs.dry_run import estimate
from dsense.jobs.enhancing import Enhancement
from dsense.jobs.export import Export
from dsense.jobs.in_process import in_process_if_small
from dsense.jobs.inputs import has_folder_members, list_input
from dsense.jobs.naming import is_audio_name
from dsense.jobs.pack_plan import WRITERS, ShardPlanner
from dsense.jobs.packing import Packing
from dsense.jobs.session import Session
from dsense.model import Model
from dsense.outcome import Outcome
from dsense.pipeline import Pipeline
from dsense.settings import unknown


def enhance(
    input: PathLike,
    out: PathLike,
    *,
    model: PathLike | None = None,
    enhancer: str | None = None,
    pipeline: PathLike | Pipeline | None = None,
    store: PathLike | None = None,
    purpose: str = "listening",
    max_attenuation_db: float | None = None,
    where: str | None = None,
    split: bool = False,
    rate_hz: int | None = None,
    format: str | None = None,
    loudness_lufs: float | None = None,
    shards: str | None = None,
    prune: bool = False,
    overwrite: bool = False,
    allow_commands: bool = False,
    dry_run: bool = False,
    **cluster_options: Unpack[ClusterOptions],
) -> Outcome:
    """Enhance files with a model, by default `fast`, or with one enhancer. For arrays, see `load`.

    Outputs keep their inputs' rate, channels, length and, if lossless, format. `pipeline` declares
    your own enhancers. `store` also keeps the masks. `max_attenuation_db` is the most that any
    sound is turned down. `prune` deletes earlier outputs whose inputs are gone. `overwrite` allows
    replacing what this job did not write, but never an input. `dry_run` only estimates the job.

    `purpose` is "listening", or "asr" for a speech recogniser.

    `where` is a condition on the columns, which selects the recordings. `split` cuts long ones into
    utterances. `rate_hz`, `format` ("flac", "wav" or "opus") and `loudness_lufs` set the output.
    `shards` packs it as "tar", "parquet" or "shar". An `input` of shards gives its own kind.
    """
    source, target, add_back = as_path(input), as_path(out), AddBack.of(max_attenuation_db, purpose)
    export, kind = Export.of(split, rate_hz, format, loudness_lufs), shards and shards.lower()
    if kind is not None and kind not in WRITERS:
        raise DsenseError(unknown("kind of shard", kind, WRITERS))
    ready, notes = Model.ready(model, enhancer, pipeline)
    to_file = is_audio_name(source) and is_audio_name(target)
    if to_file and (split or kind):
        raise DsenseError(f"{target}: --split and --shards write into a folder. Give one as OUT.")
    root, only_name = (target.parent, target.name) if to_file else (target, None)
    # Otherwise only the workers look into shards, so their size does not matter to this process.
    lists_records = bool(dry_run or store is not None or has_folder_members(ready.pipeline))
    is_whole = bool(store is not None or kind)
    listing = list_input(
        source,
        ready.pipeline,
        allow_commands,
        root,
        where=where,
        is_whole=is_whole,
        lists_records=lists_records,
    )
    corpus = listing.first  # all of it, if it is made of shards or `is_whole`
    planner = ShardPlanner(corpus, kind, export, where) if kind or corpus.shards else None
    if planner and not target.is_dir() and shards_among(target.parent, [target.name]):
        raise DsenseError(f"{target}: shards keep their names. Give a folder as OUT.")
    holds_shar = bool(planner and "shar" in planner.kinds)
    folder = OutputFolder(
        root, "enhance", source, only_file=only_name, overwrite=overwrite, holds_shar=holds_shar
    )
    job = Packing(planner, folder) if planner else Enhancement(listing, folder, only_name, export)

    def fill(store: Path, job: Enhancement | Packing) -> Outcome:
        from dsense.jobs.extracting import fill_store  # Zarr is slow to import

        # Waveforms are kept where the output is made of them, so that no member runs twice.
        waveforms = ready.arrays is None or ready.pipeline.stacker.fuses_waveforms
        options = {"keep_waveforms": waveforms, "only_add": True, "overwrite": overwrite}
        outputs = job if isinstance(job, Enhancement) else None
        return fill_store(session, job.corpus, store, ready, outputs, **options).outcome

    def work(job: Enhancement | Packing, store: Path | None) -> Outcome:
        job.plan(session, ready, add_back)
        return job.finish(session, None if store is None else fill(store, job), prune=prune)

    def trial(sample: Corpus, scratch: Path) -> Outcome:
        with (out := OutputFolder(scratch / "out", "enhance")).writing():
            job = Enhancement(sample, out, export=export)
            return work(job, None if store is None else scratch / "store")

    with Session(**cluster_options) as session:
        check_device(session)
        if dry_run:
            outcome = estimate(session, listing, root, trial)
        else:
            with folder.writing(), in_process_if_small(session, listing, folder, ready):
                outcome = work(job, None if store is None else as_path(store))
    listing = job.listing if isinstance(job, Enhancement) else listing
    return replace(outcome, notes=[*notes, *listing.notes, *outcome.notes])
