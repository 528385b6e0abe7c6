"""Sharing out the outputs that are due, and putting them in their folder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from dsense.audio.files import AudioFile
from dsense.batch.cluster import Cluster
from dsense.batch.corrections import correction_notes
from dsense.batch.destination import Destination
from dsense.batch.rendering import Order, Part, Rendered, Rows, by_block, render, render_part
from dsense.batch.signals import Setup
from dsense.batch.sources import Sources, member_folders
from dsense.errors import Failure
from dsense.outcome import Outcome, counted, failures_note, tally
from dsense.places import is_remote, remove, stamps
from dsense.storage import digest

if TYPE_CHECKING:
    from dsense.batch.extract import Extraction

_VERSION = 1  # raise it whenever the same model makes another output of the same audio
_TASKS_PER_THREAD = 4
_REMOTE_BATCH = 64  # files put in place at once, since each takes several requests


def write_outputs(
    cluster: Cluster,
    destination: Destination,
    setup: Setup,
    extraction: "Extraction | None" = None,
    floor: float = 0.0,
) -> tuple[Outcome, Destination]:
    """`floor` is the share of each input that is mixed back into its output."""
    folder, written = destination.folder, dict[str, Rendered]()
    with folder.writing():
        cluster.require_visible(folder.lock)
        stored = extraction.rows if extraction else {}
        destination, orders, unwritten = _orders(cluster, destination, setup, stored, floor)
        due = _due(orders, destination)
        results = _render_all(cluster, due, extraction.setup if extraction else setup, destination)
        while batch := list(islice(results, _REMOTE_BATCH if is_remote(folder.root) else 1)):
            errors = folder.publish({k.name: x.draft for k, x in batch if isinstance(x, Rendered)})
            for order, result in batch:
                if isinstance(end := errors.get(order.name, result), Exception):
                    unwritten.append(Failure.of(order.id, end))
                else:
                    written[order.id] = end
        failed = {each.id for each in unwritten}
        destination.write_manifest({x.id: x.audio for x in orders if x.id not in failed})
        failures = sorted(
            {
                *unwritten,
                *destination.failures,
                *(one for each in written.values() for one in each.remarks.failures),
                *(extraction.outcome.failures if extraction else ()),
            }
        )
        listed = destination.write_failures(failures)

    clipped = {id: x.clipped_samples for id, x in sorted(written.items()) if x.clipped_samples}
    reused = len(orders) - len(due)
    outcome = Outcome(
        message=f"{tally('Enhanced', len(written), 'file', reused)} into {folder.root}.",
        output=folder.root,
        done=len(written),
        reused=reused,
        failures=failures,
        notes=[
            *(extraction.outcome.notes if extraction else ()),
            *_notes(destination, orders, written, unwritten),
            *_clipping_notes(clipped),
            *failures_note(listed),
        ],
        facts={"clipped_samples": clipped},
    )
    return outcome, destination


def _orders(
    cluster: Cluster,
    destination: Destination,
    setup: Setup,
    stored: Mapping[str, Rows],
    floor: float,
) -> tuple[Destination, list[Order], list[Failure]]:
    corpus = destination.corpus
    recordings = [each for each in corpus.recordings if each.id in destination.names]
    folders, cache = member_folders(setup.pipeline, corpus.source), destination.folder.probe_cache
    sources = Sources(cluster, recordings, (each.noisy for each in recordings), folders, cache)
    found, failures = dict[str, AudioFile](), []
    for recording in recordings:
        try:
            found[recording.id] = sources.probed[recording.noisy]
        except Exception as error:
            failures.append(Failure.of(recording.id, error))
    destination, orders = destination.settled(found), []
    recipe = digest(
        setup.model.recipe()
        if setup.model
        else [setup.pipeline.stft.model_dump(), setup.pipeline.recipes()]
    )
    for id, audio in found.items():
        rows = stored.get(id) or [(source, None) for source in sources.of(id, audio)]
        premade = [each.digest for source, _ in rows[:1] for each in source.premade.values()]
        key = digest(_VERSION, recipe, audio.digest, vars(audio.encoding), premade, floor)
        orders.append(Order(id, audio, by_block(rows), destination.names[id], floor, key))
    return destination, orders, failures


def _due(orders: Sequence[Order], destination: Destination) -> list[Order]:
    """Those that are not up to date, with their owners. Refuses to replace another INPUT's."""
    receipts, due = destination.folder.receipts(order.name for order in orders), []
    destination.check_manifest_owner()
    for order in orders:
        if not (old := receipts.get(order.name)) or old.key != order.key:
            due.append(replace(order, owner=destination.claim(order.name, order.audio, old)))
    return due


def _render_all(
    cluster: Cluster, orders: Sequence[Order], setup: Setup, destination: Destination
) -> Iterator[tuple[Order, Rendered | Exception]]:
    """A recording that is too much of the job for one worker has a task for each block."""
    if not orders:
        return
    root, threads = destination.folder.root, cluster.n_threads
    fair_share = sum(map(_work, orders)) / (_TASKS_PER_THREAD * threads) if threads > 1 else None
    tasks = [
        (rows, order.floor)
        for order in orders
        if fair_share and len(order.blocks) > 1 and _work(order) > fair_share
        for rows in order.blocks
        if not isinstance(rows, Part)
    ]
    parts: dict[str, dict[int, Part | Exception]] = {}
    for (rows, _), part in cluster.map_tasks(
        "Enhancing long files", render_part, tasks, setup, root
    ):
        parts.setdefault(rows[0][0].id, {})[rows[0][0].noisy.index] = part
    ready = []
    for order in orders:
        results = [part for _, part in sorted(parts.get(order.id, {}).items())]
        made = [each for each in results if isinstance(each, Part)]
        if errors := [each for each in results if isinstance(each, Exception)]:
            yield order, errors[0]
        else:
            ready.append(replace(order, blocks=made or order.blocks))
    ready.sort(key=lambda order: order.id not in parts)
    for order, result in cluster.map_items(
        "Writing audio", render, ready, setup, root, seconds=_work
    ):
        # Not on the worker, whose task may have to be repeated.
        for part in parts.get(order.id, {}).values():
            if isinstance(part, Part):
                remove(part.path)
        yield order, result


def _work(order: Order) -> float:
    return order.audio.seconds * order.audio.encoding.channels


def _notes(
    destination: Destination,
    orders: Sequence[Order],
    written: Mapping[str, Rendered],
    unwritten: Sequence[Failure],
) -> Iterator[str]:
    yield from correction_notes(pair for each in written.values() for pair in each.remarks.undone)
    for audio in (order.audio for order in orders if not order.audio.n_samples):
        yield f"{audio}: empty; it holds no samples, and nor does its output."
    if partial := sum(bool(each.remarks.failures) for each in written.values()):
        yield f"Made {counted(partial, 'file')} from only the members that worked."
    if destination.corpus.is_retry and written:
        yield "Repeat the first command to add these to its manifest and clear its failures."
    root, names = destination.folder.root, destination.names
    present = stamps(root / names[each.id] for each in unwritten)
    if stale := [each.id for each in unwritten if root / names[each.id] in present]:
        yield f"{counted(len(stale), 'failed item')} kept an older output, such as {min(stale)}."


def _clipping_notes(clipped: Mapping[str, int]) -> Iterator[str]:
    if clipped:
        yield (
            f"{counted(sum(clipped.values()), 'sample')} in {counted(len(clipped), 'file')} "
            f"clipped at full scale, most in {max(clipped, key=clipped.__getitem__)}."
        )
