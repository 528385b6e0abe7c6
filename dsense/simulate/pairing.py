"""The pairs that `mix` makes: which speech meets which noise, at what SNR."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dsense.audio.files import AudioFile
from dsense.corpus.base import SIDES, Recording
from dsense.corpus.spreadsheet import user_columns
from dsense.fs.content import digest, versions
from dsense.simulate.augmentation import BABBLE, RECORDED, augmented_pair, draw_kind
from dsense.simulate.mixing import in_room, mix_at_snr, noise_excerpt, whole
from dsense.simulate.noise import standard_noise
from dsense.stats import holdout

Ingredient = tuple[Recording, AudioFile]
T = TypeVar("T")

VERSION = 1  # raise it whenever the same settings and files give other pairs
_TALKERS = (4, 13)


@dataclass(frozen=True)
class Ingredients:
    """`steady` names noises that are made in code."""

    voices: Sequence[Ingredient]
    noises: Sequence[Ingredient]
    steady: Sequence[str]
    rooms: Sequence[Ingredient]
    snrs_db: Sequence[float]
    rate_hz: int | None
    seed: int


@dataclass(frozen=True)
class Pair:
    """`kind` is that of a steady or an augmented pair's noise, and None for a plain recording."""

    speech: AudioFile
    sounds: list[AudioFile]
    kind: str | None
    room: AudioFile | None
    snr_db: float
    rate_hz: int
    seed: tuple[int, int]
    row: dict[str, object]
    is_augmented: bool = False

    @property
    def names(self) -> list[str]:
        return [str(self.row[side]) for side in SIDES]

    @property
    def key(self) -> str:
        sources = [each and each.digest for each in (self.speech, self.room, *self.sounds)]
        settings = self.kind, self.is_augmented, str(self.snr_db), self.rate_hz, self.seed
        return digest(sources, *settings, *versions(mix=VERSION))

    def mixed(self) -> tuple[NDArray, NDArray]:
        """Read its files, and return (noisy, clean), each (sample,)."""
        rate_hz, rng = self.rate_hz, np.random.default_rng(self.seed)
        speech = whole(self.speech, rate_hz)
        if self.room:
            speech = in_room(speech, whole(self.room, rate_hz))
        if self.kind and self.is_augmented:
            return augmented_pair(speech, rate_hz, self.kind, self.sounds, self.snr_db, rng)
        if self.kind:
            noise = standard_noise(self.kind, speech, rate_hz, rng)
        else:
            noise = noise_excerpt(self.sounds[0], len(speech), rate_hz, rng)
        return mix_at_snr(speech, noise, self.snr_db)


def pair_names(index: int) -> list[str]:
    return [f"{side}/mix_{index:06d}.flac" for side in SIDES]


def noise_type(noise: Recording) -> str:
    return noise.columns.get("noise_type", noise.id.rpartition("/")[0] or noise.id)


def crossed_pairs(given: Ingredients) -> Iterator[Pair]:
    """Each voice with each type of noise, in a random recording of it, at each SNR."""
    by_type = defaultdict(list)
    for noise in given.noises:
        by_type[noise_type(noise[0])].append(noise)
    choices: list[Sequence[Ingredient | str]] = [
        *by_type.values(),
        *([each] for each in given.steady),
    ]
    rng = np.random.default_rng(given.seed)
    crossings = itertools.product(given.voices, choices, given.snrs_db)
    for index, (voice, noises, snr_db) in enumerate(crossings):
        yield _pair(given, index, voice, _any_of(noises, rng), snr_db, rng)


def drawn_pairs(given: Ingredients, count: int, augment: bool) -> Iterator[Pair]:
    """A smaller count gives a prefix of a larger one. A steady noise is drawn as often as the
    average type of recorded noise.

    An augmented set is for training. Where it can spare some voices and some noises, those meet
    only each other, and are marked to be held out.
    """
    voices, noises, steady = given.voices, given.noises, given.steady
    talkers, held_talkers, held_noises = holdout.choose(
        [each.columns.get("speaker", "") for each, _ in voices],
        [each.id for each, _ in voices],
        [each.id for each, _ in noises],
    )
    if not (augment and held_noises):
        held_talkers = held_noises = set()
    is_held = [talker in held_talkers for talker in talkers]
    noises_for = [[x for x in noises if (x[0].id in held_noises) is held] for held in (False, True)]
    crowds: list[list[AudioFile]] = [[], []]
    for (_, audio), held in zip(voices, is_held, strict=True):
        crowds[held].append(audio)
    n_types = len(steady) + len({noise_type(each) for each, _ in noises})
    rng = np.random.default_rng(given.seed)
    for index in range(count):
        if index % len(voices) == 0:  # a new order each round, so that a file's SNR varies
            order = rng.permutation(len(voices))
        drawn_voice = order[index % len(voices)]
        noise: Ingredient | str = _any_of(noises_for[is_held[drawn_voice]], rng)
        if steady and (drawn := int(rng.integers(n_types))) < len(steady):
            noise = steady[drawn]
        snr_db = given.snrs_db[index % len(given.snrs_db)]
        pair = _pair(given, index, voices[drawn_voice], noise, snr_db, rng)
        if held_noises:
            pair.row[holdout.COLUMN] = "yes" if is_held[drawn_voice] else "no"
        yield _augmented(pair, crowds[is_held[drawn_voice]], rng) if augment else pair


def _any_of(choices: Sequence[T], rng: np.random.Generator) -> T:
    return choices[int(rng.integers(len(choices)))]


def _pair(
    given: Ingredients,
    index: int,
    voice: Ingredient,
    noise: Ingredient | str,
    snr_db: float,
    rng: np.random.Generator,
) -> Pair:
    (speech, audio), (noisy, clean) = voice, pair_names(index)
    row: dict[str, object] = {**user_columns(speech.columns), "id": Path(noisy).stem}
    row |= {"noisy": noisy, "clean": clean, "snr_db": f"{snr_db:g}", "speech": speech.id}
    sounds, kind, room = [], None, None
    if isinstance(noise, str):
        kind, row["noise"], row["noise_type"] = noise, "", noise
    else:
        sounds, row["noise"], row["noise_type"] = [noise[1]], noise[0].id, noise_type(noise[0])
    if given.rooms:
        recording, room = _any_of(given.rooms, rng)
        row["room"] = recording.id
    rate_hz = given.rate_hz or audio.encoding.rate_hz
    return Pair(audio, sounds, kind, room, float(snr_db), rate_hz, (given.seed, index), row)


def _augmented(pair: Pair, crowd: Sequence[AudioFile], rng: np.random.Generator) -> Pair:
    if pair.kind:
        return replace(pair, is_augmented=True)
    kind, sounds, row = draw_kind(rng), pair.sounds, pair.row
    if kind == BABBLE:
        drawn = rng.integers(len(crowd), size=rng.integers(*_TALKERS))
        sounds = [crowd[each] for each in drawn if crowd[each] is not pair.speech]
        kind = BABBLE if sounds else "surging"
    if kind != RECORDED:
        row = row | {"noise": "", "noise_type": f"synthetic {kind}"}
    return replace(pair, sounds=sounds, kind=kind, row=row, is_augmented=True)
