"""`inspect --utterance`: one row of a store, described or drawn."""

import difflib
from pathlib import Path

from dsense.errors import DsenseError
from dsense.outcome import Outcome, counted
from dsense.report import row_figure
from dsense.storage import write_bytes
from dsense.store.catalogue import Store
from dsense.store.layout import NOISY_WAVEFORM, VARIABLES

_TITLES = {"mask": "{}", "stacker_mask": "stacker: {}", "oracle": "target"}


def describe_row(store: Store, utterance: str, plot: Path | None, *, overwrite: bool) -> Outcome:
    """A recording that has several rows stands for its first."""
    if plot:
        _check_destination(plot, overwrite)
    first, *others = _indices(store, utterance)
    [stored], cells = store.stored_rows(indices=range(first, first + 1)), store.cells()
    row, stft = stored.row, cells.stft
    layers = [each for each in stored.checksums if VARIABLES[each.variable].is_mask]
    layers.sort(key=lambda each: list(_TITLES).index(each.variable))
    masks = {_TITLES[each.variable].format(each.label): each for each in layers}
    if plot:
        if not masks:
            raise DsenseError(f"{store.path}: has no mask of {row.label}. Run `dsense extract`.")
        drawn = {title: cells.read(stored, layer) for title, layer in masks.items()}
        noisy = cells.read(stored, NOISY_WAVEFORM) if NOISY_WAVEFORM in stored.checksums else None
        write_bytes(plot, row_figure.draw(row.label, drawn, noisy, stft, plot.suffix))
    facts = {
        "kind": "row",
        "recording": row.recording,
        "channel": row.channel,
        "start_seconds": row.start_sample / stft.sample_rate_hz,
        "seconds": row.n_samples / stft.sample_rate_hz,
        "masks": list(masks),
        "columns": dict(row.columns),
    }
    more = [store.rows[index].label for index in others]
    return Outcome(
        message=f"Drew {row.label} in {plot}." if plot else f"{row.label} is in {store.path}.",
        output=plot and plot.absolute(),
        notes=[f"{utterance} has {counted(len(more), 'more row')}, from {more[0]}."]
        if more
        else [],
        facts=facts,
    )


def _indices(store: Store, utterance: str) -> list[int]:
    found = [at for at, row in enumerate(store.rows) if row.label == utterance]
    if found := found or [at for at, row in enumerate(store.rows) if row.recording == utterance]:
        return found
    labels = [row.label for row in store.rows[:10_000]]
    some = difflib.get_close_matches(utterance, labels, 3, 0)
    raise DsenseError(f"{store.path}: has no utterance {utterance!r}. It has {', '.join(some)}.")


def _check_destination(plot: Path, overwrite: bool) -> None:
    if plot.suffix.lower() not in row_figure.SUFFIXES:
        raise DsenseError(f"{plot}: end its name in {' or '.join(row_figure.SUFFIXES)}.")
    if plot.exists() and not overwrite and row_figure.MARK.encode() not in plot.read_bytes():
        raise DsenseError(
            f"{plot}: dsense did not draw this file. Choose another name, or pass --overwrite."
        )
