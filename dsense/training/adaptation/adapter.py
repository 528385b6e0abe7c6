"""Adapting the fusion to a sample of a corpus, in generations, within a time limit."""

import itertools
import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsense.errors import DsenseError, Failure
from dsense.model import Model
from dsense.outcome import STACKER
from dsense.pipeline import Pipeline
from dsense.stackers.base import Arrays, Checkpoint, Parent
from dsense.stackers.fusion import Fusion
from dsense.stackers.fusion.clips import best_average
from dsense.stackers.fusion.network import averaging
from dsense.stackers.fusion.training import Course, Job, train, with_prefix
from dsense.tasks.workers import Partitions, Workers
from dsense.training.adaptation import loading
from dsense.training.adaptation.loading import Excerpt, Heard, Sound
from dsense.training.adaptation.remixing import Remixer
from dsense.training.adaptation.separation import Parts, surest_noise, with_noise, with_speech
from dsense.training.adaptation.teaching import Teacher, error_products
from dsense.training.validation import START, Validation, is_sure

VERSION = 1

_LEARNING_RATE, _MOST_REPLICAS = 0.001, 32
_LISTENING_SHARE, _CHECKING_SHARE, _MIXING_SHARE = 0.15, 0.05, 0.25  # of the time, at most
_GENERATION_SECONDS, _PLANNED_GENERATIONS, _FEWEST_SECONDS = 180, 3, 20
_BLOCKS_PER_TASK, _MIXTURES_PER_PARTITION = 12, 48
# A replica gets a partition for so many seconds or steps, and so meets each mixture a few times.
_SECONDS_PER_PARTITION, _STEPS_PER_PARTITION = 10, 80
_FEWEST_CHECKED, _MOST_CHECKED = 8, 48
_KNOWN_HELD_ONE_IN = 5
_LEAST_SHARE = 0.1  # of the excerpts must have speech, and noise


@dataclass(frozen=True)
class Material:
    """Excerpts of the corpus at `source`, to fit and `held` out, and (sample,) `known` speech.

    That speech is clean. It may be the user's own, which counts for more.
    """

    source: Path
    fitting: Sequence[Excerpt]
    held: Sequence[Excerpt]
    known: Sequence[NDArray]
    is_users_speech: bool


class Generations:
    """The `scores` of the finished generations, the `best` one's arrays, and the `seconds` that
    have gone into training. It is the `Checkpoint` of the generation that is being trained."""

    def __init__(self, file: Checkpoint) -> None:
        self._file, saved = file, file.load() or {}
        self.scores, self.seconds = json.loads(str(saved.get("progress", "[[], 0]")))
        self.best, self._current = with_prefix(saved, "best:"), with_prefix(saved, "current:")
        self.clock = time.monotonic()

    def load(self) -> Arrays | None:
        return self._current or None

    def save(self, arrays: Arrays) -> None:
        self.seconds += (now := time.monotonic()) - self.clock
        self._current, self.clock = arrays, now
        self._file.save(
            {"progress": np.array(json.dumps([self.scores, self.seconds]))}
            | {f"best:{name}": each for name, each in self.best.items()}
            | {f"current:{name}": each for name, each in arrays.items()}
        )

    def finish(self, arrays: Arrays, sdr: float, steps: int) -> None:
        if all(sdr > each["sdr"] for each in self.scores):
            self.best = arrays
        self.scores.append({"steps": steps, "sdr": round(sdr, 3)})
        self.save({})

    def are_gaining(self, start_sdr: float) -> bool:
        sdrs = [start_sdr, *(each["sdr"] for each in self.scores)]
        return all(earlier < later for earlier, later in itertools.pairwise(sdrs))


class Adapter:
    """One adaptation, which ends by the `deadline` on `time.monotonic`.

    A resumed one ends earlier, by the time that it had already trained. `failures` lists the
    recordings that could not be used, and `notes` are for the user.
    """

    def __init__(
        self,
        workers: Workers,
        n_threads: int,
        pipeline: Pipeline,
        guides: Mapping[str, Model],
        checkpoint: Checkpoint,
        deadline: float,
        seed: int,
    ) -> None:
        self._workers, self._n_threads, self._seed = workers, n_threads, seed
        self._model, self._guides = Model(pipeline), guides
        self._generations, self._seconds = Generations(checkpoint), deadline - time.monotonic()
        self._deadline = deadline - self._generations.seconds
        self.failures, self.notes = list[Failure](), list[str]()

    def run(self, material: Material, parent: Parent | None) -> Model:
        """The adapted model or, if that is not surely better, the best that the user had."""
        pipeline, model, guides = self._model.pipeline, self._model, list(self._guides)
        members, rate_hz = list(pipeline.enhancers), pipeline.stft.sample_rate_hz
        fitting, held, seconds = self._listen(material)
        teacher = Teacher(model, dict.fromkeys(guides, 1 / len(guides)))
        held_parts = teacher.separate(held)
        _require_both(material, teacher.separate(fitting), held_parts)

        # Only mixtures of known speech can tell which estimates are right, and so choose a teacher.
        held_known = material.known[::_KNOWN_HELD_ONE_IN]
        known = [x for at, x in enumerate(material.known) if at % _KNOWN_HELD_ONE_IN]
        probes = self._held_mixtures(held_parts, held_known, with_known=True)
        member_weights = best_average(error_products(model, members, probes))
        job, start = self._settings().start(pipeline.stft, members, member_weights, parent)
        self.notes += start.notes
        sources = [*members, *guides, STACKER]
        teacher = Teacher.chosen(replace(model, arrays=start.arrays), sources, probes)
        own = self._held_mixtures(teacher.separate(held), held_known, with_known=False)
        validation, started = Validation(model, lambda: probes + own), time.monotonic()
        start_sdr = validation.mean_sdr(start.arrays)
        # The last generation is scored, and then it is compared, with and without each member.
        self._deadline -= (len(members) + 4) * (time.monotonic() - started)

        generations, share = self._generations, 0.5 if material.is_users_speech else 0.25
        while generations.are_gaining(start_sdr) and (allowed := self._next_seconds()):
            until = time.monotonic() + allowed
            if generations.best:
                teacher = Teacher.chosen(replace(model, arrays=generations.best), sources, probes)
            remixer = Remixer.of(teacher.separate(fitting), known, share, rate_hz)
            arrays, steps = self._train(job, generations.best or start.arrays, remixer, until)
            generations.finish(arrays, validation.mean_sdr(arrays), steps)

        self._workers.progress.start("Checking on held-out audio")
        arrays, facts = _verdict(members, validation, generations.best, start.start)
        facts |= {
            **start.facts,
            "sample_minutes": round(seconds / 60, 1),
            "teacher": {name: round(weight, 2) for name, weight in teacher.weights.items()},
            "steps": sum(each["steps"] for each in generations.scores),
            "generations": generations.scores,
        }
        return replace(model, arrays=arrays, training=facts)

    def _settings(self) -> Fusion:
        """The pipeline's fusion. What it does not set is chosen to suit adaptation."""
        stacker = self._model.pipeline.stacker
        assert isinstance(stacker, Fusion)
        ours = {
            "learning_rate": _LEARNING_RATE,
            "replicas": min(self._n_threads, _MOST_REPLICAS),
            "speed_jitter": 0.0,  # the mixtures are varied already
            "seed": self._seed,
        }
        unset = ours.keys() - stacker.model_fields_set
        return stacker.model_copy(update={key: ours[key] for key in unset})

    def _listen(self, material: Material) -> tuple[Partitions, Partitions, float]:
        """Run the members and the guides on the sample. Also returns its seconds."""
        self._workers.progress.start("Listening to the sample")
        total, sides, n_samples = len(material.fitting) + len(material.held), [], 0
        for excerpts in (material.fitting, material.held):
            share = _LISTENING_SHARE * len(excerpts) / total
            sides.append(self._hear(loading.hear_excerpts, excerpts, self._guides, share))
            if not (count := self._tally(sides[-1])):
                raise DsenseError(f"{material.source}: no speech; the sample is digital silence.")
            n_samples += count
        return sides[0], sides[1], n_samples / self._model.pipeline.stft.sample_rate_hz

    def _held_mixtures(
        self, parts: Sequence[Parts], known: Sequence[NDArray], *, with_known: bool
    ) -> Partitions:
        """Each held-out noise, under held-out speech: the `known` speech, or the corpus's own."""
        self._workers.progress.start("Mixing the held-out audio")
        remixer = Remixer.of(parts, known, 0, self._model.pipeline.stft.sample_rate_hz)
        voices, noises = remixer.known if with_known else remixer.speech, surest_noise(parts)
        rng = np.random.default_rng([self._seed, with_known])
        count = min(max(len(noises), _FEWEST_CHECKED), _MOST_CHECKED)
        drawn = (noises[at] for at in np.resize(rng.permutation(len(noises)), count))
        mixtures = [
            Sound.mixed(x.recording, remixer.for_checking(voices, x.noise, rng)) for x in drawn
        ]
        guides = self._guides if with_known else {}
        heard = self._hear(loading.hear_mixtures, mixtures, guides, _CHECKING_SHARE)
        self._tally(heard)
        return heard

    def _hear(
        self, function: Callable[..., Heard], items: Sequence, guides: Mapping, share: float
    ) -> Partitions:
        """Run the members on as many items as this `share` of the time allows."""
        n_waves = math.ceil(len(items) / (_BLOCKS_PER_TASK * self._n_threads))
        count = min(n_waves * self._n_threads, len(items))
        parts = [(items[at::count],) for at in range(count)]
        shared = self._workers.load("", _share, [(self._model,), (guides,)])
        until, progress = time.monotonic() + share * self._seconds, self._workers.progress
        return loading.load_until(until, shared, function, parts, self._n_threads, progress)

    def _tally(self, heard: Partitions) -> int:
        n_samples, failures = heard.sum(Heard.tally)
        loading.require_any(n_samples, failures)
        self.failures += failures
        return n_samples

    def _next_seconds(self) -> float:
        """The time for the next generation, or 0. The first one always runs."""
        left, n_done = self._deadline - time.monotonic(), len(self._generations.scores)
        if left < _FEWEST_SECONDS:
            return 0 if n_done else max(left, 1)
        return left / max(min(round(left / _GENERATION_SECONDS), _PLANNED_GENERATIONS - n_done), 1)

    def _train(self, job: Job, start: Arrays, remixer: Remixer, until: float) -> tuple[Arrays, int]:
        """One generation, on mixtures of its own. Returns its arrays and its number of steps."""
        workers, generations, now = self._workers, self._generations, time.monotonic()
        number, settings = len(generations.scores) + 1, job.settings
        workers.progress.start(f"Generation {number}: mixing")
        each = min((until - now) / _SECONDS_PER_PARTITION, settings.steps / _STEPS_PER_PARTITION)
        count = max(math.ceil(each), 1) * settings.replicas
        size = min(_MIXTURES_PER_PARTITION, settings.steps)
        parts = [(size, [self._seed, number, at]) for at in range(count)]
        shared = workers.load("", _share, [(self._model,), (remixer,)])
        mixed_by = now + _MIXING_SHARE * (until - now)
        clips = loading.load_until(
            mixed_by, shared, loading.training_clips, parts, self._n_threads, workers.progress
        )

        def step(title: str) -> Callable[[float], None]:
            workers.progress.start(f"Generation {number}: {title.partition(' ')[0].lower()}")
            return workers.progress.update

        generations.clock = time.monotonic()
        arrays, schedule = train(job, start, Course(clips, generations, step, deadline=until))
        return arrays, schedule.step


def _share(value: object) -> object:
    return value


def _require_both(material: Material, *sides: Sequence[Parts]) -> None:
    """Each side, the fitted and the held-out, needs some speech and some noise."""

    def lacks(select: Callable[[Sequence[Parts]], list[Parts]]) -> bool:
        counts = [len(select(each)) for each in sides]
        return not all(counts) or sum(counts) < _LEAST_SHARE * sum(map(len, sides))

    if lacks(with_speech) and not material.is_users_speech:
        raise DsenseError(
            f"{material.source}: no speech, or too little, was found in the sample. Give "
            f"recordings of speech, or add clean speech with --speech."
        )
    if lacks(with_noise):
        raise DsenseError(
            f"{material.source}: no noise, or too little, was found in the sample, so there is "
            f"nothing to adapt to. If only some recordings are noisy, give just those."
        )


def _verdict(
    members: Sequence[str], validation: Validation, trained: Arrays, start: Arrays | None
) -> tuple[Arrays, dict[str, Any]]:
    """The arrays to keep, and the facts of the check."""
    comparison = validation.compare(trained, start)
    assert comparison, "every mixture has speech"
    systems, gain = comparison.systems(), comparison.gain()
    facts: dict[str, Any] = {"systems": systems, "gain": gain}
    if is_sure(gain):
        return trained, facts
    best = max(systems.keys() & {START, *members}, key=lambda name: systems[name]["sdr"])
    if start is not None and best == START:
        return start, facts | {"kept": f"the {START}"}
    alone = averaging(trained, np.equal(members, best))
    return alone, facts | {"kept": f"the member {best} alone"}
