"""`mix`: make paired data from clean speech and noise."""

import fnmatch
import math
from collections.abc import Sequence
from typing import Literal, Unpack

from dsense.cluster.cluster import ClusterOptions
from dsense.corpus.base import SIDES
from dsense.corpus.folders import left_out
from dsense.corpus.inputs import read_corpus
from dsense.corpus.pair_folders import MANIFEST_NAME
from dsense.corpus.selection import selected
from dsense.errors import DsenseError, Failure
from dsense.fs.paths import PathLike, as_path, is_within
from dsense.fs.record import OutputFolder
from dsense.fs.tables import csv_text
from dsense.jobs.in_process import MOST_LIGHT_SECONDS, probe_for_light_work
from dsense.jobs.mixing import usable, write_pairs
from dsense.jobs.session import Session
from dsense.outcome import Outcome, tally
from dsense.settings import listed, unknown
from dsense.simulate import augmentation
from dsense.simulate.noise import STEADY
from dsense.simulate.pairing import Ingredients, crossed_pairs, drawn_pairs, pair_names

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
    earlier = fnmatch.filter(folder.names(lambda entry: not entry.origin), _NAMES)
    paths = {(folder.root / name).resolve() for name in earlier}
    corpora, notes = [], []
    for number, source in enumerate(map(as_path, [speech, noise, *([rooms] if rooms else [])])):
        skip = (lambda x: x.resolve() in paths) if is_within(folder.root, source) else None
        # Only the speech must be clean.
        side: Literal["clean", "either"] = "either" if number else "clean"
        corpus = read_corpus(source, side=side, skip=skip, allow_commands=allow_commands)
        corpora.append(corpus if number else selected(corpus, where))
        notes += corpora[-1].notes
        notes += left_out(source, earlier if skip else [], "earlier output", "This job made them.")
        folder.inputs += corpora[-1].files()
    folder.check(pair_names(0))
    folder.require_free([MANIFEST_NAME])

    with Session(**cluster_options) as session, folder.writing():
        files = [x.clean for each in corpora for x in each.recordings if x.clean]
        probe_for_light_work(session, files, folder)
        failures = list[Failure]()
        voices = usable(corpora[0], session, _LONGEST_SPEECH_SECONDS, failures)
        sounds = usable(corpora[1], session, math.inf, failures)
        responses = usable(corpora[2], session, _LONGEST_ROOM_SECONDS, failures) if rooms else []
        given = Ingredients(voices, sounds, steady, responses, snrs_db, rate_hz, seed)
        pairs = list(
            crossed_pairs(given) if crossed else drawn_pairs(given, count or len(voices), augment)
        )
        session.in_process &= sum(each.speech.seconds for each in pairs) <= MOST_LIGHT_SECONDS
        places = {audio.path: number for number, (_, audio) in enumerate(voices)}
        in_order = sorted(pairs, key=lambda x: places[x.speech.path])  # a shard is read forwards
        errors, n_written = write_pairs(session, folder, in_order, earlier)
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
