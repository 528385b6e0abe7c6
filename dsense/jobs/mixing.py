"""Writing the pairs that `mix` has drawn."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from dsense.audio import writing
from dsense.audio.encodings import Encoding
from dsense.corpus.base import Corpus
from dsense.corpus.pair_folders import MANIFEST_NAME
from dsense.errors import AudioError, DsenseError, Failure
from dsense.fs.drafts import Draft, Plan, drafted
from dsense.fs.record import OutputFolder
from dsense.jobs.session import Session
from dsense.simulate.pairing import Ingredient, Pair


def usable(
    corpus: Corpus, session: Session, longest_seconds: float, failures: list[Failure]
) -> list[Ingredient]:
    """The recordings that can be mixed. The others are added to `failures`."""
    found = []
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
            found.append((recording, audio))
        except Exception as error:
            failures.append(Failure.of(recording.id, error))
    if not found:
        raise DsenseError(f"{corpus.source}: has nothing to mix. {failures[-1].cause}")
    return found


def write_pairs(
    session: Session, folder: OutputFolder, pairs: Sequence[Pair], earlier: Sequence[str]
) -> tuple[dict[str, Exception], int]:
    """Write the `pairs` that are due, and remove the `earlier` files that are out of date.

    Returns the errors by id, and the number of pairs that were written.
    """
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
    encoding = Encoding(pair.rate_hz, 1, "FLAC", "PCM_24")
    writers = (partial(writing.write, encoding=encoding, pieces=[x[:, None]]) for x in pair.mixed())
    return [drafted(scratch, plan, each)[0] for each in writers]
