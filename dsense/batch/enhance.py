"""`enhance`: write a cleaner copy of each recording."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from dsense.batch.cluster import Cluster, ClusterOptions
from dsense.batch.delivery import write_outputs
from dsense.batch.destination import Destination, is_audio_name
from dsense.batch.estimate import estimate
from dsense.batch.signals import Setup
from dsense.batch.small_jobs import in_process_if_small
from dsense.batch.sources import member_files, read_input
from dsense.errors import DsenseError
from dsense.manifests.corpus import Corpus
from dsense.model import Model
from dsense.outcome import Outcome
from dsense.outputs import OutputFolder
from dsense.pipeline import DEFAULT_PIPELINE, Pipeline
from dsense.places import PathLike, as_path


def enhance(
    input: PathLike,
    out: PathLike,
    *,
    model: PathLike | None = None,
    enhancer: str | None = None,
    pipeline: PathLike | Pipeline | None = None,
    store: PathLike | None = None,
    max_attenuation_db: float | None = None,
    overwrite: bool = False,
    allow_commands: bool = False,
    dry_run: bool = False,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Enhance with a model, by default `fast`, or with one enhancer alone.

    Outputs keep their inputs' rate, channels, length and, if lossless, format. `pipeline` declares
    the outside members that either one names. `store` also keeps the masks.
    `max_attenuation_db` is the most that any sound is turned down. `overwrite` allows replacing
    files in `out` that dsense did not write, never inputs. `dry_run` only estimates the job.
    """
    if max_attenuation_db is not None and not max_attenuation_db >= 0:
        raise DsenseError(
            f"The most attenuation is a number of dB, 0 or more, such as 15; "
            f"not {max_attenuation_db:g}."
        )
    floor = 0.0 if max_attenuation_db is None else 10 ** (-max_attenuation_db / 20)
    setup, notes = _setup(model, enhancer, pipeline)
    setup.pipeline.check()
    source, target = as_path(input), as_path(out)
    to_file = is_audio_name(source) and is_audio_name(target)
    folder = OutputFolder(target.parent if to_file else target, overwrite=overwrite)
    corpus = read_input(source, setup.pipeline, allow_commands, folder)
    inputs = corpus.files() + member_files(setup.pipeline, corpus.source)
    destination = Destination.plan(corpus, folder, inputs, target.name if to_file else None)
    with Cluster(**where) as cluster:

        def work(destination: Destination, store: Path | None) -> Outcome:
            # Kept where the output is made of them, so that no member runs twice.
            waveforms = not setup.model or setup.pipeline.stacker.fuses_waveforms
            extraction, listed = None, destination.corpus
            if store:
                from dsense.batch.extract import fill_store  # Zarr is slow to import

                extraction = fill_store(
                    cluster, listed, store, setup, keep_waveforms=waveforms, only_add=True
                )
            return write_outputs(cluster, destination, setup, extraction, floor)[0]

        def trial(sample: Corpus, scratch: Path) -> Outcome:
            planned = Destination.plan(sample, OutputFolder(scratch / "out"), [])
            return work(planned, None if store is None else scratch / "store")

        if dry_run:
            outcome = estimate(cluster, corpus, folder.root, trial)
        else:
            with folder.held(), in_process_if_small(cluster, corpus, setup, folder.probe_cache):
                outcome = work(destination, None if store is None else as_path(store))
    return replace(outcome, notes=[*notes, *outcome.notes])


def _setup(
    model: PathLike | None,
    enhancer: str | None,
    pipeline: PathLike | Pipeline | None,
) -> tuple[Setup, list[str]]:
    if model is not None and enhancer is not None:
        raise DsenseError("Give a model or an enhancer, not both.")
    if enhancer is not None:
        return Setup(Pipeline.load(pipeline or DEFAULT_PIPELINE).with_only(enhancer)), []
    if pipeline is not None and model is None:
        raise DsenseError(
            "A pipeline alone cannot enhance. Also give a model, or one of its enhancers."
        )
    saved = Model.load(model)
    ready = saved if pipeline is None else saved.with_outside_members_of(Pipeline.load(pipeline))
    then, now = saved.pipeline.recipes(), ready.pipeline.recipes()
    changed = (name for name in now if now[name] != then[name])
    notes = [f"The member {name} has changed since the model was trained." for name in changed]
    return Setup(ready.pipeline, ready), notes
