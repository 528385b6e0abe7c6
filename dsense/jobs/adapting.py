"""Adapting a pipeline's fusion to a noisy corpus, into a model's folder."""

import time
from dataclasses import replace
from itertools import compress
from pathlib import Path

from numpy.typing import NDArray

from dsense.audio.files import probe
from dsense.corpus.base import Corpus
from dsense.errors import DsenseError
from dsense.fs.content import digest
from dsense.fs.paths import remove
from dsense.jobs.model_folder import ModelFolder
from dsense.jobs.sampling import Sample, draw_sample
from dsense.jobs.session import Session
from dsense.jobs.training import outcome_of
from dsense.outcome import Outcome, counted
from dsense.simulate.mixing import whole
from dsense.stats.holdout import hold_out
from dsense.tasks.workers import succeeded
from dsense.training.adaptation.adapter import VERSION, Adapter, Material
from dsense.training.adaptation.loading import Excerpt
from dsense.training.adaptation.teaching import guides_at_hand
from dsense.training.data import CheckpointFile, as_parent

_DEMO_SPEECH = Path(__file__).parent.parent / "data" / "demo"
_SAMPLE_SECONDS_PER_MINUTE, _SAMPLE_SECONDS = 120, (600, 1_800)
_FEWEST_SECONDS, _FEWEST_CLEAN_SECONDS = 60, 30
_CLOSING_SECONDS = 3


def adapt_into(
    folder: ModelFolder,
    session: Session,
    corpus: Corpus,
    speech: Corpus | None,
    deadline: float,
    minutes: float,
    seed: int,
) -> Outcome:
    """Adapt by the `deadline` on `time.monotonic`, unless the model is up to date.

    `speech` is the user's clean speech. `minutes` sets the size of the sample.
    """
    pipeline, parent, guides = folder.pipeline, folder.parent, guides_at_hand()
    wanted = min(max(_SAMPLE_SECONDS_PER_MINUTE * minutes, _SAMPLE_SECONDS[0]), _SAMPLE_SECONDS[1])
    noisy = draw_sample(session, corpus, "noisy", wanted, seed, folder)
    _require_enough(corpus, noisy, _FEWEST_SECONDS)
    failures, notes, clean = [*corpus.rejected, *noisy.failures], [*corpus.notes], None
    if speech:
        clean = draw_sample(session, speech, "clean", wanted, seed, folder)
        _require_enough(speech, clean, _FEWEST_CLEAN_SECONDS)
        failures, notes = [*failures, *speech.rejected, *clean.failures], notes + speech.notes
    settings = [pipeline.name, pipeline.tables(), sorted(pipeline.stacker.model_fields_set)]
    models = [each and each.recipe() for each in (parent, *guides.values())]
    key = digest(VERSION, settings, models, noisy.key, clean and clean.key, float(minutes), seed)
    count = len({each.id for each in noisy.excerpts})
    if model := folder.up_to_date(key):
        outcome = outcome_of(f"{folder.root} is up to date.", model, failures)
        return replace(outcome, verdict="", output=folder.root, reused=count, notes=notes)

    groups = [each.group for each in noisy.excerpts]
    is_held = hold_out([{}] * len(groups), groups).is_held
    held, fitting = (
        list(compress(noisy.excerpts, (x is y for x in is_held))) for y in (True, False)
    )
    known = _known_speech(session, clean, pipeline.stft.sample_rate_hz)
    checkpoint, deadline = CheckpointFile(folder.root, key), deadline - _CLOSING_SECONDS
    adapter = Adapter(session, session.n_threads, pipeline, guides, checkpoint, deadline, seed)
    material = Material(corpus.source, fitting, held, known, is_users_speech=bool(speech))
    model = adapter.run(material, as_parent(parent))
    session.progress.end()
    folder.save(model := replace(model, training={**model.training, "key": key}))
    remove(checkpoint.path)

    heard = f"{model.training['sample_minutes']:g} minutes of audio"
    failures = sorted({*failures, *adapter.failures})
    outcome = outcome_of(f"Wrote {folder.root}, from {heard}.", model, failures)
    notes.append(
        "The scores are of held-out speech and noise, mixed anew. They flatter a model that "
        "resembles its teacher, so expect a smaller gain on the recordings themselves."
    )
    if (late := time.monotonic() - deadline) > 0.2 * 60 * minutes:
        notes.append(f"The least that adapt does took {late:.0f} s too long. Give more --minutes.")
    return replace(outcome, verdict="", output=folder.root, done=count, notes=notes)


def _require_enough(corpus: Corpus, sample: Sample, fewest_seconds: int) -> None:
    if sample.seconds < fewest_seconds:
        failed = sample.failures
        lost = (
            f" {counted(len(failed), 'file')} failed, such as {failed[0].cause}" if failed else ""
        )
        raise DsenseError(
            f"{corpus.source}: too little audio. It has {sample.seconds:.0f} s that is not silent, "
            f"but adapt needs at least {fewest_seconds} s. Give more recordings.{lost}"
        )


def _known_speech(session: Session, clean: Sample | None, rate_hz: int) -> list[NDArray]:
    """The (sample,) excerpts of the user's `clean` speech, or else the demo's sentences."""
    if not clean:
        return [whole(probe(path), rate_hz) for path in sorted(_DEMO_SPEECH.glob("*/*.ogg"))]
    results = session.map_items("Reading the clean speech", Excerpt.read, clean.excerpts, rate_hz)
    samples = dict(succeeded(results))
    return [samples[each] for each in clean.excerpts if samples[each].any()]
