"""`mix`: make paired data from clean speech and noise."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from dsense.audio import files
from dsense.audio.corpus import MANIFEST_NAME, SIDES, Corpus, Recording, read_corpus
from dsense.audio.files import AudioFile, Encoding
from dsense.audio.mixing import loudest_channel, mix_at_snr, noise_excerpt
from dsense.batch.cluster import Cluster, ClusterOptions
from dsense.batch.probing import Probed
from dsense.errors import AudioError, DsenseError, Failure
from dsense.outcome import Outcome, tally
from dsense.outputs import Draft, OutputFolder, draft_path
from dsense.storage import digest
from dsense.tables import csv_text

PAPER_SNRS_DB = (-6.0, -3.0, 0.0, 3.0, 6.0, 9.0)
_NAMES = "*/mix_*.flac"
_LONGEST_SPEECH_SECONDS = 600


@dataclass(frozen=True)
class _Pair:
    speech: AudioFile
    noise: AudioFile
    snr_db: float
    seed: tuple[int, int]
    row: dict[str, object]

    @property
    def names(self) -> list[str]:
        return [str(self.row[side]) for side in SIDES]

    @property
    def key(self) -> str:
        return digest(self.speech.digest, self.noise.digest, self.snr_db, self.seed)


def mix(
    speech: str | os.PathLike[str],
    noise: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    count: int | None = None,
    snrs_db: Sequence[float] = PAPER_SNRS_DB,
    seed: int = 0,
    overwrite: bool = False,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Write `count` pairs, by default one for each speech file, to noisy/, clean/ and manifest.csv.

    Speech files and SNRs are used in equal shares; each pair's noise is drawn at random.
    """
    if (count is not None and count < 1) or seed < 0:
        raise DsenseError("The count must be 1 or more, and the seed 0 or more.")
    if not snrs_db or not all(math.isfinite(snr) and abs(snr) <= 100 for snr in snrs_db):
        raise DsenseError("Give one or more SNRs between -100 and 100 dB.")
    folder = OutputFolder(Path(out), overwrite=overwrite)
    speeches, noises = (
        read_corpus(Path(each), side="clean", skip=folder.written_within(Path(each)))
        for each in (speech, noise)
    )
    inputs = [*speeches.files(), *noises.files()]
    most = range(count or len(speeches.recordings))
    folder.check([MANIFEST_NAME, *(name for index in most for name in _names(index))], inputs)

    with Cluster(**where) as cluster, folder.writing():
        paths = (each.clean for each in speeches.recordings + noises.recordings if each.clean)
        probed = Probed(cluster, paths, folder.probe_cache)
        voices, failures = _usable(speeches, probed, _LONGEST_SPEECH_SECONDS)
        sounds, noise_failures = _usable(noises, probed, math.inf)
        failures += noise_failures
        pairs = _draw(voices, sounds, count or len(voices), snrs_db, seed)
        tasks = [
            pair
            for pair in pairs
            if not all(folder.is_current(name, pair.key) for name in pair.names)
        ]
        for pair, result in cluster.map_items("Mixing", _write_pair, tasks, folder.root):
            if isinstance(result, Exception):
                failures.append(Failure.of(str(pair.row["id"]), result))
                continue
            for name, draft in zip(pair.names, result, strict=True):
                folder.publish(name, draft)
        made = [pair for pair in pairs if folder.is_current(pair.names[0], pair.key)]
        # Pairs left from a larger count would be read as part of this set.
        folder.remove_all_but((name for pair in made for name in pair.names), inputs, _NAMES)
        columns = list(dict.fromkeys(["id", *SIDES, *(name for pair in made for name in pair.row)]))
        folder.write_text(MANIFEST_NAME, csv_text(columns, (pair.row for pair in made)))
    reused = len(pairs) - len(tasks)
    return Outcome(
        message=f"{tally('Mixed', len(made) - reused, 'pair', reused)} into {out}.",
        output=folder.root,
        done=len(made) - reused,
        reused=reused,
        failures=sorted(failures),
    )


def _names(index: int) -> list[str]:
    return [f"{side}/mix_{index:06d}.flac" for side in SIDES]


def _usable(
    corpus: Corpus, probed: Probed, longest_seconds: float
) -> tuple[list[tuple[Recording, AudioFile]], list[Failure]]:
    usable, failures = [], list(corpus.rejected)
    for recording in corpus.recordings:
        if recording.clean is None:
            continue
        try:
            audio = probed[recording.clean]
            audio.require_samples()
            if not audio.peak:
                raise AudioError(f"{audio.path}: silent, so it has no SNR. Remove it.")
            if audio.seconds > longest_seconds:
                raise AudioError(f"{audio.path}: longer than {longest_seconds} s. Cut it up.")
            usable.append((recording, audio))
        except Exception as error:
            failures.append(Failure.of(recording.id, error))
    if not usable:
        raise DsenseError(f"{corpus.source}: has nothing to mix. {failures[0].cause}")
    return usable, failures


def _draw(
    voices: Sequence[tuple[Recording, AudioFile]],
    sounds: Sequence[tuple[Recording, AudioFile]],
    count: int,
    snrs_db: Sequence[float],
    seed: int,
) -> list[_Pair]:
    """A smaller count gives a prefix of a larger one."""
    rng, pairs = np.random.default_rng(seed), []
    for index in range(count):
        if index % len(voices) == 0:  # a new order each round, so that a file's SNR varies
            order = rng.permutation(len(voices))
        speech, speech_audio = voices[order[index % len(voices)]]
        noise, noise_audio = sounds[int(rng.integers(len(sounds)))]
        snr_db, (noisy, clean) = float(snrs_db[index % len(snrs_db)]), _names(index)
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
        pairs.append(_Pair(speech_audio, noise_audio, snr_db, (seed, index), row))
    return pairs


def _write_pair(pair: _Pair, root: Path) -> list[Draft]:
    rate_hz = pair.speech.encoding.rate_hz
    speech = loudest_channel(pair.speech.read(0, pair.speech.n_samples))
    noise = noise_excerpt(pair.noise, len(speech), rate_hz, np.random.default_rng(pair.seed))
    drafts = []
    for signal in mix_at_snr(speech, noise, pair.snr_db):
        files.write(
            path := draft_path(root), Encoding(rate_hz, 1, "FLAC", "PCM_24"), [signal[:, None]]
        )
        drafts.append(Draft.of(path, pair.key))
    return drafts
