"""`mix`: make paired data from clean speech and noise."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from dsense.audio import augmentation, writing
from dsense.audio.encodings import Encoding
from dsense.audio.mixing import in_room, mix_at_snr, noise_excerpt, whole
from dsense.audio.steady_noise import STEADY
from dsense.batch.cluster import Cluster, ClusterOptions
from dsense.batch.pairing import Clip, Ingredients, Pair, crossed_pairs, drawn_pairs, pair_names
from dsense.batch.probing import Probed
from dsense.errors import AudioError, DsenseError, Failure
from dsense.manifests.corpus import SIDES, Corpus
from dsense.manifests.inputs import read_corpus
from dsense.manifests.pair_folders import MANIFEST_NAME
from dsense.outcome import Outcome, tally
from dsense.outputs import Draft, OutputFolder, drafted
from dsense.places import PathLike, as_path
from dsense.settings import listed, unknown
from dsense.tables import csv_text

PAPER_SNRS_DB = (-6.0, -3.0, 0.0, 3.0, 6.0, 9.0)
_NAMES = "*/mix_*.flac"
_LONGEST_SPEECH_SECONDS, _LONGEST_ROOM_SECONDS = 600, 30
_RATES_HZ = range(4_000, 192_001)


def mix(
    speech: PathLike,
    noise: PathLike,
    out: PathLike,
    *,
    count: int | None = None,
    snrs_db: Sequence[float] | None = None,
    synthetic: Sequence[str] = (),
    rooms: PathLike | None = None,
    rate_hz: int | None = None,
    crossed: bool = False,
    augment: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    allow_commands: bool = False,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Write `count` pairs, by default one for each speech file, to noisy/, clean/ and manifest.csv.

    Speech files and SNRs are used in equal shares; each pair's noise is drawn at random. `augment`
    also varies the voice, room, channel and level, adds synthetic noises, and by default takes
    SNRs up to none at all, which is `math.inf`. `crossed` instead pairs every speech file with
    every type of noise at every SNR.

    `synthetic` adds "white", "pink" or "speech-shaped" noise to the recorded ones. `rooms` are
    impulse responses, one of which each pair's speech goes through, on both sides.
    """
    if snrs_db is None:
        snrs_db = augmentation.SNRS_DB if augment else PAPER_SNRS_DB
    if (count is not None and count < 1) or seed < 0:
        raise DsenseError("The count must be 1 or more, and the seed 0 or more.")
    if not snrs_db or not all(snr == math.inf or abs(snr) <= 100 for snr in snrs_db):
        raise DsenseError("Give one or more SNRs between -100 and 100 dB, or inf for no noise.")
    if rate_hz is not None and rate_hz not in _RATES_HZ:
        raise DsenseError(f"Give a rate from {_RATES_HZ[0]:,} to {_RATES_HZ[-1]:,} Hz.")
    if crossed and (count or augment):
        raise DsenseError("A crossed set has each pairing once, so takes no count or augmenting.")
    steady = _steady_noises(synthetic)
    folder = OutputFolder(as_path(out), overwrite=overwrite)
    corpora = [
        read_corpus(
            as_path(each),
            side="clean",
            skip=folder.written_within(as_path(each)),
            allow_commands=allow_commands,
        )
        for each in ([speech, noise] if rooms is None else [speech, noise, rooms])
    ]
    inputs = [path for each in corpora for path in each.files()]
    folder.check([MANIFEST_NAME, *pair_names(0)], inputs)

    with Cluster(**where) as cluster, folder.writing():
        paths = (each.clean for corpus in corpora for each in corpus.recordings if each.clean)
        probed, failures = Probed(cluster, paths, folder.probe_cache), list[Failure]()
        voices = _usable(corpora[0], probed, _LONGEST_SPEECH_SECONDS, failures)
        sounds = _usable(corpora[1], probed, math.inf, failures)
        responses = _usable(corpora[2], probed, _LONGEST_ROOM_SECONDS, failures) if rooms else []
        given = Ingredients(voices, sounds, steady, responses, snrs_db, rate_hz, seed)
        pairs = list(
            crossed_pairs(given) if crossed else drawn_pairs(given, count or len(voices), augment)
        )
        folder.check((name for pair in pairs for name in pair.names), inputs)
        cluster.require_visible(folder.lock)
        receipts = folder.receipts(name for pair in pairs for name in pair.names)
        keys = {name: receipt.key for name, receipt in receipts.items()}
        tasks = [pair for pair in pairs if any(keys.get(name) != pair.key for name in pair.names)]
        failed = set()
        for pair, result in cluster.map_items("Mixing", _write_pair, tasks, folder.root):
            if isinstance(result, Exception):
                errors = [result]
            else:
                errors = list(folder.publish(dict(zip(pair.names, result, strict=True))).values())
            for error in errors[:1]:
                failures.append(Failure.of(str(pair.row["id"]), error))
                failed.add(pair.row["id"])
        made = [pair for pair in pairs if pair.row["id"] not in failed]
        # Pairs left from a larger count would be read as part of this set.
        folder.remove_all_but((name for pair in made for name in pair.names), inputs, _NAMES)
        folder.write_text(MANIFEST_NAME, csv_text(["id", *SIDES], [pair.row for pair in made]))
    reused = len(pairs) - len(tasks)
    return Outcome(
        message=f"{tally('Mixed', len(made) - reused, 'pair', reused)} into {out}.",
        output=folder.root,
        done=len(made) - reused,
        reused=reused,
        failures=sorted(failures),
    )


def _steady_noises(given: Sequence[str]) -> list[str]:
    names = [name.lower() for name in listed(given)]
    if strangers := [name for name in names if name not in STEADY]:
        raise DsenseError(unknown("synthetic noise", strangers[0], STEADY))
    return list(dict.fromkeys(names))


def _usable(
    corpus: Corpus, probed: Probed, longest_seconds: float, failures: list[Failure]
) -> list[Clip]:
    """The others are added to `failures`."""
    usable = []
    failures += corpus.rejected
    for recording in corpus.recordings:
        if recording.clean is None:
            continue
        try:
            audio = probed[recording.clean]
            audio.require_samples()
            if not audio.peak:
                raise AudioError(f"{audio}: silent, so it cannot be mixed. Remove it.")
            if audio.seconds > longest_seconds:
                raise AudioError(f"{audio}: longer than {longest_seconds} s. Cut it up.")
            usable.append((recording, audio))
        except Exception as error:
            failures.append(Failure.of(recording.id, error))
    if not usable:
        raise DsenseError(f"{corpus.source}: has nothing to mix. {failures[-1].cause}")
    return usable


def _write_pair(pair: Pair, root: Path) -> list[Draft]:
    rate_hz, rng = pair.rate_hz, np.random.default_rng(pair.seed)
    speech = whole(pair.speech, rate_hz)
    if pair.room:
        speech = in_room(speech, whole(pair.room, rate_hz))
    if pair.kind and pair.is_augmented:
        sides = augmentation.augmented_pair(
            speech, rate_hz, pair.kind, pair.sounds, pair.snr_db, rng
        )
    elif pair.kind:
        sides = mix_at_snr(speech, STEADY[pair.kind](speech, rate_hz, rng), pair.snr_db)
    else:
        noise = noise_excerpt(pair.sounds[0], len(speech), rate_hz, rng)
        sides = mix_at_snr(speech, noise, pair.snr_db)
    encoding = Encoding(rate_hz, 1, "FLAC", "PCM_24")
    writers = (partial(writing.write, encoding=encoding, pieces=[x[:, None]]) for x in sides)
    return [drafted(root, each)[0].under(pair.key) for each in writers]
