"""Drawing which speech meets which noise, at what SNR, for `mix`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dsense.audio.augmentation import BABBLE, RECORDED, draw_kind
from dsense.audio.corpus import SIDES, Recording
from dsense.audio.files import AudioFile
from dsense.batch import holdout
from dsense.storage import digest

Clip = tuple[Recording, AudioFile]

_TALKERS = (4, 13)


@dataclass(frozen=True)
class Pair:
    """`kind` is that of an augmented pair's noise, and None for a plain pair."""

    speech: AudioFile
    sounds: list[AudioFile]
    kind: str | None
    snr_db: float
    seed: tuple[int, int]
    row: dict[str, object]

    @property
    def names(self) -> list[str]:
        return [str(self.row[side]) for side in SIDES]

    @property
    def key(self) -> str:
        sources = [each.digest for each in (self.speech, *self.sounds)]
        return digest(sources, self.kind, str(self.snr_db), self.seed)


def pair_names(index: int) -> list[str]:
    return [f"{side}/mix_{index:06d}.flac" for side in SIDES]


def draw_pairs(
    voices: Sequence[Clip],
    noises: Sequence[Clip],
    count: int,
    snrs_db: Sequence[float],
    seed: int,
    augment: bool,
) -> list[Pair]:
    """A smaller count gives a prefix of a larger one.

    An augmented set is for training. Where it can spare some voices and some noises, those meet
    only each other, and are marked to be held out.
    """
    talkers, held_talkers, held_noises = holdout.choose(
        [each.columns.get("speaker", "") for each, _ in voices],
        [each.id for each, _ in voices],
        [each.id for each, _ in noises],
    )
    if not (augment and held_noises):
        held_talkers = held_noises = set()
    is_held = [talker in held_talkers for talker in talkers]
    noises_for = [
        [clip for clip in noises if (clip[0].id in held_noises) is held] for held in (False, True)
    ]
    crowds = [
        [audio for (_, audio), its in zip(voices, is_held, strict=True) if its is held]
        for held in (False, True)
    ]
    rng, pairs = np.random.default_rng(seed), []
    for index in range(count):
        if index % len(voices) == 0:  # a new order each round, so that a file's SNR varies
            order = rng.permutation(len(voices))
        place = order[index % len(voices)]
        (speech, audio), crowd = voices[place], crowds[is_held[place]]
        noise, sound = (choices := noises_for[is_held[place]])[rng.integers(len(choices))]
        snr_db, (noisy, clean) = float(snrs_db[index % len(snrs_db)]), pair_names(index)
        row: dict[str, object] = {
            **speech.columns,
            "id": Path(noisy).stem,
            "noisy": noisy,
            "clean": clean,
            "snr_db": f"{snr_db:g}",
            "speech": speech.id,
            "noise": noise.id,
            "noise_type": noise.columns.get("noise_type", noise.id.rpartition("/")[0] or noise.id),
        }
        if held_noises:
            row[holdout.COLUMN] = "yes" if is_held[place] else "no"
        kind, sounds = draw_kind(rng) if augment else None, [sound]
        if kind == BABBLE:
            drawn = rng.integers(len(crowd), size=rng.integers(*_TALKERS))
            sounds = [crowd[each] for each in drawn if crowd[each] is not audio]
            kind = BABBLE if sounds else "surging"
        if kind not in (None, RECORDED):
            row |= {"noise": "", "noise_type": f"synthetic {kind}"}
        pairs.append(Pair(audio, sounds, kind, snr_db, (seed, index), row))
    return pairs
