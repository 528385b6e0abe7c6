"""`enhance`: write a cleaner copy of each recording."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from dsense.cluster.cluster import ClusterOptions
from dsense.corpus.base import Corpus
from dsense.dsp.compiling import uncompiled
from dsense.enhancers.outside import Outside
from dsense.fs.paths import PathLike, as_path, size_in, stamps
from dsense.fs.record import OutputFolder
from dsense.inference.add_back import AddBack
from dsense.jobs.dry_run import estimate
from dsense.jobs.enhancing import Enhancement
from dsense.jobs.inputs import read_input
from dsense.jobs.naming import is_audio_name
from dsense.jobs.session import Session
from dsense.model import Model
from dsense.outcome import Outcome
from dsense.pipeline import Pipeline

_MOST_RECORDINGS, _MOST_BYTES = 32, 50e6
_MOST_SECONDS, _MOST_SECONDS_UNCOMPILED = 120, 30  # of audio, counting each channel
# The common formats that libsndfile reads. FFmpeg's many decoders stay where a crash costs little.
_PLAIN_SUFFIXES = {".wav", ".flac", ".aif", ".aiff", ".ogg", ".opus", ".mp3"}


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
    """
    source, target, add_back = as_path(input), as_path(out), AddBack.of(max_attenuation_db, purpose)
    ready, notes = Model.ready(model, enhancer, pipeline)
    to_file = is_audio_name(source) and is_audio_name(target)
    root, only_name = (target.parent, target.name) if to_file else (target, None)
    corpus = read_input(source, ready.pipeline, allow_commands, root)
    folder = OutputFolder(root, "enhance", source, only_file=only_name, overwrite=overwrite)
    job = Enhancement(corpus, folder, only_name)

    def work(job: Enhancement, store: Path | None) -> Outcome:
        job.plan(session, ready, add_back)
        if store is None:
            return job.finish(session, prune=prune)
        from dsense.jobs.extracting import fill_store  # Zarr is slow to import

        # Waveforms are kept where the output is made of them, so that no member runs twice.
        waveforms = ready.arrays is None or ready.pipeline.stacker.fuses_waveforms
        options = {"keep_waveforms": waveforms, "only_add": True, "overwrite": overwrite}
        stored = fill_store(session, job.corpus, store, ready, job, **options)
        return job.finish(session, stored.outcome, prune=prune)

    def trial(sample: Corpus, scratch: Path) -> Outcome:
        with (out := OutputFolder(scratch / "out", "enhance")).writing():
            return work(Enhancement(sample, out), None if store is None else scratch / "store")

    with Session(**cluster_options) as session:
        if dry_run:
            outcome = estimate(session, corpus, root, trial)
        else:
            with job.folder.writing(), _in_process_if_small(session, job, ready):
                outcome = work(job, None if store is None else as_path(store))
    return replace(outcome, notes=[*notes, *corpus.notes, *outcome.notes])


@contextmanager
def _in_process_if_small(session: Session, job: Enhancement, model: Model) -> Iterator[None]:
    """Run a small job in this process, which avoids starting a cluster. A tiny job also avoids the
    compiler. Neither happens if the user chose where to run, or has an outside member."""
    has_outsider = any(isinstance(each, Outside) for each in model.pipeline.enhancers.values())
    if session.is_chosen or has_outsider or not _are_few_and_plain(job.corpus):
        yield
        return
    session.in_process, seconds = True, 0.0
    session.probe(inputs := [each.noisy for each in job.corpus.recordings], job.folder)
    for each in inputs:
        with suppress(Exception):  # the job itself reports a file that cannot be read
            seconds += session.audio(each).seconds * session.audio(each).n_channels
    session.in_process = seconds <= _MOST_SECONDS
    with uncompiled() if seconds <= _MOST_SECONDS_UNCOMPILED else nullcontext():
        yield


def _are_few_and_plain(corpus: Corpus) -> bool:
    if len(corpus.recordings) > _MOST_RECORDINGS:
        return False
    sides = [side for each in corpus.recordings for side in (each.noisy, each.clean) if side]
    are_plain = all(not x.pipes and x.path.suffix.lower() in _PLAIN_SUFFIXES for x in sides)
    return are_plain and sum(map(size_in, stamps(x.path for x in sides).values())) <= _MOST_BYTES
