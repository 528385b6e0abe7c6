"""`enhance`: write a cleaner copy of each recording."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from dsense.audio.corpus import Corpus
from dsense.batch.cluster import Cluster, ClusterOptions
from dsense.batch.corrections import correction_notes
from dsense.batch.destination import Destination, is_audio_name, plan_outputs
from dsense.batch.extract import Extraction, fill_store
from dsense.batch.rendering import Order, Rendered, Rows, render
from dsense.batch.signals import Setup
from dsense.batch.sources import Sources, member_files, member_folders, read_input
from dsense.errors import DsenseError, Failure
from dsense.model import Model
from dsense.outcome import Outcome, counted, tally
from dsense.outputs import OutputFolder
from dsense.pipeline import DEFAULT_PIPELINE, Pipeline
from dsense.storage import digest


def enhance(
    input: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] | None = None,
    enhancer: str | None = None,
    pipeline: str | os.PathLike[str] | Pipeline | None = None,
    store: str | os.PathLike[str] | None = None,
    max_attenuation_db: float | None = None,
    overwrite: bool = False,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Enhance with a model, by default `fast`, or with one enhancer alone.

    Outputs keep their inputs' rate, channels, length and, if lossless, format. `pipeline` declares
    the outside members that either one names. `store` also keeps the masks.
    `max_attenuation_db` is the most that any sound is turned down. `overwrite` allows replacing
    files in `out` that dsense did not write, never inputs.
    """
    if max_attenuation_db is not None and not max_attenuation_db >= 0:
        raise DsenseError(
            f"The most attenuation is a number of dB, 0 or more, such as 15; "
            f"not {max_attenuation_db:g}."
        )
    floor = 0.0 if max_attenuation_db is None else 10 ** (-max_attenuation_db / 20)
    setup, notes = _setup(model, enhancer, pipeline)
    setup.pipeline.check()
    source, target = Path(input), Path(out)
    to_file = is_audio_name(source) and is_audio_name(target)
    folder = OutputFolder(target.parent if to_file else target, overwrite=overwrite)
    corpus = read_input(source, setup.pipeline, folder.written_within(source))
    inputs = corpus.files() + member_files(setup.pipeline, corpus.source)
    destination = plan_outputs(corpus, folder, inputs, target.name if to_file else None)
    with Cluster(**where) as cluster:
        extraction = None
        if store is not None:
            # Kept where the output is made of them, so that no member runs twice.
            waveforms = not setup.model or setup.pipeline.stacker.fuses_waveforms
            extraction = fill_store(
                cluster, corpus, Path(store), setup, keep_waveforms=waveforms, only_add=True
            )
        outcome = write_outputs(cluster, corpus, destination, setup, extraction, floor)
    return replace(outcome, notes=[*notes, *outcome.notes])


def write_outputs(
    cluster: Cluster,
    corpus: Corpus,
    destination: Destination,
    setup: Setup,
    extraction: Extraction | None = None,
    floor: float = 0.0,
) -> Outcome:
    """`floor` is the share of each input that is mixed back into its output."""
    folder, written = destination.folder, dict[str, Rendered]()
    with folder.writing():
        destination.refuse_collisions(ignore_case=folder.ignores_case())
        stored = extraction.rows if extraction else {}
        orders, failures = _orders(cluster, corpus, destination, setup, stored, floor)
        due = [order for order in orders if not folder.is_current(order.name, order.key)]
        shared = (extraction.setup if extraction else setup, folder.root)
        for order, result in cluster.map_items(
            "Writing audio", render, due, *shared, seconds=lambda order: order.audio.seconds
        ):
            try:
                if isinstance(result, Exception):
                    raise result
                folder.publish(order.name, result.draft)
                written[order.id] = result
            except Exception as error:
                failures.append(Failure.of(order.id, error))

    clipped = {
        id: each.clipped_samples for id, each in sorted(written.items()) if each.clipped_samples
    }
    notes = [*_notes(destination, orders, written, failures), *_clipping_notes(clipped)]
    failures += [
        *destination.failures,
        *(one for each in written.values() for one in each.failures),
    ]
    if extraction:
        notes = [*extraction.outcome.notes, *notes]
        failures += extraction.outcome.failures
    reused = len(orders) - len(due)
    return Outcome(
        message=f"{tally('Enhanced', len(written), 'file', reused)} into {folder.root}.",
        output=folder.root,
        done=len(written),
        reused=reused,
        failures=sorted(set(failures)),
        notes=notes,
        facts={"clipped_samples": clipped},
    )


def _setup(
    model: str | os.PathLike[str] | None,
    enhancer: str | None,
    pipeline: str | os.PathLike[str] | Pipeline | None,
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


def _orders(
    cluster: Cluster,
    corpus: Corpus,
    destination: Destination,
    setup: Setup,
    stored: Mapping[str, Rows],
    floor: float,
) -> tuple[list[Order], list[Failure]]:
    recordings = [each for each in corpus.recordings if each.id in destination.names]
    paths = (each.noisy for each in recordings)
    folders = member_folders(setup.pipeline, corpus.source)
    sources = Sources(cluster, recordings, paths, folders, destination.folder.probe_cache)
    recipe = digest(
        setup.model.recipe()
        if setup.model
        else [setup.pipeline.stft.model_dump(), setup.pipeline.recipes()]
    )
    orders, failures = [], []
    for recording in recordings:
        id = recording.id
        try:
            audio = sources.probed[recording.noisy]
        except Exception as error:
            failures.append(Failure.of(id, error))
            continue
        rows = stored.get(id) or [(source, None) for source in sources.of(id, audio)]
        premade = [each.digest for source, _ in rows[:1] for each in source.premade.values()]
        key = digest(recipe, audio.digest, vars(audio.encoding), premade, floor)
        orders.append(Order(id, audio, rows, destination.names[id], floor, key))
    return orders, failures


def _notes(
    destination: Destination,
    orders: Sequence[Order],
    written: Mapping[str, Rendered],
    unwritten: Sequence[Failure],
) -> Iterator[str]:
    yield from correction_notes(pair for each in written.values() for pair in each.undone)
    for audio in (order.audio for order in orders if not order.audio.n_samples):
        yield f"{audio.path}: empty; it holds no samples, and nor does its output."
    if partial := sum(bool(each.failures) for each in written.values()):
        yield f"Made {counted(partial, 'file')} from only the members that worked."
    root, names = destination.folder.root, destination.names
    if stale := [each.id for each in unwritten if os.path.lexists(root / names[each.id])]:
        yield f"{counted(len(stale), 'failed item')} kept an older output, such as {min(stale)}."


def _clipping_notes(clipped: Mapping[str, int]) -> Iterator[str]:
    if clipped:
        yield (
            f"{counted(sum(clipped.values()), 'sample')} in {counted(len(clipped), 'file')} "
            f"clipped at full scale, most in {max(clipped, key=clipped.__getitem__)}."
        )
