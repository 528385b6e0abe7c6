"""`mix`: make paired data from clean speech and noise."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import numpy as np

from dsense.audio import augmentation, files
from dsense.audio.corpus import MANIFEST_NAME, SIDES, Corpus, read_corpus
from dsense.audio.files import Encoding
from dsense.audio.mixing import loudest_channel, mix_at_snr, noise_excerpt
from dsense.batch.cluster import Cluster, ClusterOptions
from dsense.batch.pairing import Clip, Pair, draw_pairs, pair_names
from dsense.batch.probing import Probed
from dsense.errors import AudioError, DsenseError, Failure
from dsense.outcome import Outcome, tally
from dsense.outputs import Draft, OutputFolder, draft_path
from dsense.tables import csv_text

PAPER_SNRS_DB = (-6.0, -3.0, 0.0, 3.0, 6.0, 9.0)
_NAMES = "*/mix_*.flac"
_LONGEST_SPEECH_SECONDS = 600


def mix(
    speech: str | os.PathLike[str],
    noise: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    count: int | None = None,
    snrs_db: Sequence[float] | None = None,
    augment: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Write `count` pairs, by default one for each speech file, to noisy/, clean/ and manifest.csv.

    Speech files and SNRs are used in equal shares; each pair's noise is drawn at random. `augment`
    also varies the voice, room, channel and level, adds synthetic noises, and by default takes
    SNRs up to none at all, which is `math.inf`.
    """
    if snrs_db is None:
        snrs_db = augmentation.SNRS_DB if augment else PAPER_SNRS_DB
    if (count is not None and count < 1) or seed < 0:
        raise DsenseError("The count must be 1 or more, and the seed 0 or more.")
    if not snrs_db or not all(snr == math.inf or abs(snr) <= 100 for snr in snrs_db):
        raise DsenseError("Give one or more SNRs between -100 and 100 dB, or inf for no noise.")
    folder = OutputFolder(Path(out), overwrite=overwrite)
    speeches, noises = (
        read_corpus(Path(each), side="clean", skip=folder.written_within(Path(each)))
        for each in (speech, noise)
    )
    inputs = [*speeches.files(), *noises.files()]
    most = range(count or len(speeches.recordings))
    folder.check([MANIFEST_NAME, *(name for index in most for name in pair_names(index))], inputs)

    with Cluster(**where) as cluster, folder.writing():
        paths = (each.clean for each in speeches.recordings + noises.recordings if each.clean)
        probed = Probed(cluster, paths, folder.probe_cache)
        voices, failures = _usable(speeches, probed, _LONGEST_SPEECH_SECONDS)
        sounds, noise_failures = _usable(noises, probed, math.inf)
        failures += noise_failures
        pairs = draw_pairs(voices, sounds, count or len(voices), snrs_db, seed, augment)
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


def _usable(
    corpus: Corpus, probed: Probed, longest_seconds: float
) -> tuple[list[Clip], list[Failure]]:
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


def _write_pair(pair: Pair, root: Path) -> list[Draft]:
    rate_hz, rng = pair.speech.encoding.rate_hz, np.random.default_rng(pair.seed)
    speech = loudest_channel(pair.speech.read(0, pair.speech.n_samples))
    if pair.kind:
        sides = augmentation.augmented_pair(
            speech, rate_hz, pair.kind, pair.sounds, pair.snr_db, rng
        )
    else:
        noise = noise_excerpt(pair.sounds[0], len(speech), rate_hz, rng)
        sides = mix_at_snr(speech, noise, pair.snr_db)
    drafts = []
    for signal in sides:
        files.write(
            path := draft_path(root), Encoding(rate_hz, 1, "FLAC", "PCM_24"), [signal[:, None]]
        )
        drafts.append(Draft.of(path, pair.key))
    return drafts
