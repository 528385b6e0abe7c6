"""Adapting a pipeline's fusion to a noisy corpus, into a model's folder."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

from numpy.typing import NDArray

from dsense.audio.files import probe
from dsense.corpus.base import Corpus
from dsense.errors import DsenseError, Failure
from dsense.evaluation.findings import margin
from dsense.fs.content import digest
from dsense.fs.paths import remove
from dsense.jobs.model_folder import ModelFolder
from dsense.jobs.sampling import Sample, draw_sample
from dsense.jobs.session import Session
from dsense.jobs.training import outcome_of
from dsense.model import Model
from dsense.outcome import STACKER, Outcome, counted
from dsense.simulate.mixing import whole
from dsense.stats.holdout import hold_out
from dsense.tasks.workers import succeeded
from dsense.training.adaptation.adapter import VERSION, Adapter, Material
from dsense.training.adaptation.loading import Excerpt
from dsense.training.adaptation.teaching import guides_at_hand
from dsense.training.data import CheckpointFile, as_parent
from dsense.training.validation import START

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
    # Adaptation has its own defaults for some of the fusion's settings that are not set.
    given = sorted(pipeline.stacker.model_fields_set)
    settings = [pipeline.name, pipeline.tables(), pipeline.recipes(), given]
    models = [each and each.recipe() for each in (parent, *guides.values())]
    key = digest(VERSION, settings, models, noisy.key, clean and clean.key, float(minutes), seed)
    count = len({each.id for each in noisy.excerpts})
    if model := folder.up_to_date(key):
        outcome = _outcome(f"{folder.root} is up to date.", model, failures)
        return replace(outcome, output=folder.root, reused=count, notes=notes)

    groups = [each.group for each in noisy.excerpts]
    is_held = hold_out([{}] * len(groups), groups).is_held
    held = list(compress(noisy.excerpts, is_held))
    fitting = list(compress(noisy.excerpts, (not each for each in is_held)))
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
    outcome = _outcome(f"Wrote {folder.root}, from {heard}.", model, failures)
    notes += adapter.notes
    notes.append(
        "The scores are of held-out speech and noise, mixed anew. They flatter a model that "
        "resembles its teacher, so the gain on the recordings themselves can differ."
    )
    if (late := time.monotonic() - deadline) > 0.2 * 60 * minutes:
        notes.append(f"The least that adapt does took {late:.0f} s too long. Give more --minutes.")
    return replace(outcome, output=folder.root, done=count, notes=notes)


def _outcome(message: str, model: Model, failures: Sequence[Failure]) -> Outcome:
    """Where the gain is over the starting model, it adds the kept model's lead over the members."""
    facts, systems = model.training, model.training["systems"]
    kept = {**systems, STACKER: systems.get(START, {})} if "kept" in facts else systems
    lead = margin(kept, list(model.pipeline.enhancers))
    if facts["gain"]["over"] == START:
        message = (
            f"The model is {lead['sdr_over_best_member']:.2f} dB above its best member, "
            f"{lead['best_member']}. {message}"
        )
    return replace(outcome_of(message, model, failures), verdict="")


def _require_enough(corpus: Corpus, sample: Sample, fewest_seconds: int) -> None:
    if sample.seconds < fewest_seconds:
        failed, lost = sample.failures, ""
        if failed:
            lost = f" {counted(len(failed), 'file')} failed, such as {failed[0].cause}"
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
