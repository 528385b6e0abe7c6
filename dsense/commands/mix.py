"""`mix`: make paired data from clean speech and noise."""

import fnmatch
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal, Unpack

import numpy as np

from dsense.audio import writing
from dsense.audio.encodings import Encoding
from dsense.cluster.cluster import ClusterOptions
from dsense.corpus.base import SIDES, Corpus
from dsense.corpus.folders import left_out
from dsense.corpus.inputs import read_corpus
from dsense.corpus.pair_folders import MANIFEST_NAME
from dsense.corpus.selection import selected
from dsense.errors import AudioError, DsenseError, Failure
from dsense.fs.drafts import Draft, Plan, drafted
from dsense.fs.paths import PathLike, as_path, is_within
from dsense.fs.record import OutputFolder
from dsense.fs.tables import csv_text
from dsense.jobs.session import Session
from dsense.outcome import Outcome, tally
from dsense.settings import listed, unknown
from dsense.simulate import augmentation
from dsense.simulate.mixing import in_room, mix_at_snr, noise_excerpt, whole
from dsense.simulate.noise import STEADY, standard_noise
from dsense.simulate.pairing import Clip, Ingredients, Pair, crossed_pairs, drawn_pairs, pair_names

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
    where: str | None = None,
    overwrite: bool = False,
    allow_commands: bool = False,
    **cluster_options: Unpack[ClusterOptions],
) -> Outcome:
    """Write `count` pairs, by default one for each speech file, to noisy/, clean/ and manifest.csv.

    Speech files and SNRs are used in equal shares; each pair's noise is drawn at random. `augment`
    also varies the voice, room, channel and level, adds synthetic noises, and by default takes
    SNRs up to none at all, which is `math.inf`. `crossed` instead pairs every speech file with
    every type of noise at every SNR.

    `synthetic` adds "white", "pink" or "speech-shaped" noise to the recorded ones. `rooms` are
    impulse responses, one of which each pair's speech goes through, on both sides. `where` is a
    condition that selects among the speech.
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
    folder = OutputFolder(as_path(out), "mix", overwrite=overwrite)
    # A folder of speech or noise may hold this job's earlier pairs.
    earlier = folder.names(lambda entry: not entry.origin)
    earlier = [name for name in earlier if fnmatch.fnmatch(name, _NAMES)]
    paths = {(folder.root / name).resolve() for name in earlier}
    corpora, notes = [], []
    for number, source in enumerate(map(as_path, [speech, noise, *([rooms] if rooms else [])])):
        skip = (lambda x: x.resolve() in paths) if is_within(folder.root, source) else None
        side: Literal["clean", "either"] = (
            "either" if number else "clean"
        )  # only speech must be clean
        corpus = read_corpus(source, side=side, skip=skip, allow_commands=allow_commands)
        corpora.append(corpus if number else selected(corpus, where))
        notes += corpora[-1].notes
        notes += left_out(source, earlier if skip else [], "earlier output", "This job made them.")
        folder.inputs += corpora[-1].files()
    folder.check(pair_names(0))
    folder.require_free([MANIFEST_NAME])

    with Session(**cluster_options) as session, folder.writing():
        session.probe((x.clean for each in corpora for x in each.recordings if x.clean), folder)
        failures = list[Failure]()
        voices = _usable(corpora[0], session, _LONGEST_SPEECH_SECONDS, failures)
        sounds = _usable(corpora[1], session, math.inf, failures)
        responses = _usable(corpora[2], session, _LONGEST_ROOM_SECONDS, failures) if rooms else []
        given = Ingredients(voices, sounds, steady, responses, snrs_db, rate_hz, seed)
        pairs = list(
            crossed_pairs(given) if crossed else drawn_pairs(given, count or len(voices), augment)
        )
        places = {audio.path: number for number, (_, audio) in enumerate(voices)}
        in_order = sorted(pairs, key=lambda x: places[x.speech.path])  # a shard is read forwards
        errors, n_written = _write_pairs(session, folder, in_order, earlier)
        failures += [Failure.of(*each) for each in errors.items()]
        rows = [pair.row for pair in pairs if pair.row["id"] not in errors]
        folder.write(MANIFEST_NAME, csv_text(["id", *SIDES], rows))
    reused = len(rows) - n_written
    return Outcome(
        message=f"{tally('Mixed', n_written, 'pair', reused)} into {out}.",
        output=folder.root,
        done=n_written,
        reused=reused,
        failures=sorted(failures),
        notes=list(dict.fromkeys(notes)),
    )


def _steady_noises(given: Sequence[str]) -> list[str]:
    names = [name.lower() for name in listed(given)]
    if strangers := [name for name in names if name not in STEADY]:
        raise DsenseError(unknown("synthetic noise", strangers[0], STEADY))
    return list(dict.fromkeys(names))


def _usable(
    corpus: Corpus, session: Session, longest_seconds: float, failures: list[Failure]
) -> list[Clip]:
    """The others are added to `failures`."""
    usable = []
    failures += corpus.rejected + corpus.unpaired
    for recording in corpus.recordings:
        if recording.clean is None:
            continue
        try:
            audio = session.audio(recording.clean)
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


def _write_pairs(
    session: Session, folder: OutputFolder, pairs: Sequence[Pair], earlier: Sequence[str]
) -> tuple[dict[str, Exception], int]:
    """Returns the errors by id, and the number of pairs that were written."""
    plans = {name: Plan(pair.key) for pair in pairs for name in pair.names}
    folder.check(plans)
    session.require_visible(folder.state / "lock")
    due, changed = folder.due(plans)
    errors: dict[str, Exception] = {Path(name).stem: error for name, error in changed.items()}
    tasks = [
        (x, plans[x.names[0]])
        for x in pairs
        if due.intersection(x.names) and x.row["id"] not in errors
    ]
    # All that is out of date goes first. If the job is then killed, no manifest describes other
    # audio, and no pair has one old side and one new.
    if stale := [name for name in earlier if name in due or name not in plans]:
        folder.remove([MANIFEST_NAME, *stale])
    for batch in session.map_batches("Mixing", _write_pair, tasks, folder.scratch):
        drafts = dict[str, Draft]()
        for (pair, _), result in batch:
            if isinstance(result, Exception):
                errors[str(pair.row["id"])] = result
            else:
                drafts |= dict(zip(pair.names, result, strict=True))
        errors |= {Path(name).stem: error for name, error in folder.publish(drafts).items()}
    return errors, sum(pair.row["id"] not in errors for pair, _ in tasks)


def _write_pair(task: tuple[Pair, Plan], scratch: Path) -> list[Draft]:
    pair, plan = task
    rate_hz, rng = pair.rate_hz, np.random.default_rng(pair.seed)
    speech = whole(pair.speech, rate_hz)
    if pair.room:
        speech = in_room(speech, whole(pair.room, rate_hz))
    if pair.kind and pair.is_augmented:
        sides = augmentation.augmented_pair(
            speech, rate_hz, pair.kind, pair.sounds, pair.snr_db, rng
        )
    elif pair.kind:
        sides = mix_at_snr(speech, standard_noise(pair.kind, speech, rate_hz, rng), pair.snr_db)
    else:
        noise = noise_excerpt(pair.sounds[0], len(speech), rate_hz, rng)
        sides = mix_at_snr(speech, noise, pair.snr_db)
    encoding = Encoding(rate_hz, 1, "FLAC", "PCM_24")
    writers = (partial(writing.write, encoding=encoding, pieces=[x[:, None]]) for x in sides)
    return [drafted(scratch, plan, each)[0] for each in writers]
