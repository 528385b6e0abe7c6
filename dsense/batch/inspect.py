"""`inspect`: say what a store, a model or a run holds."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from dsense import model
from dsense.batch.cluster import Cluster, ClusterOptions
from dsense.batch.inspect_row import describe_row
from dsense.batch.shard_work import damaged_cells
from dsense.errors import DsenseError
from dsense.outcome import Outcome, counted
from dsense.places import PathLike, as_path
from dsense.report.files import SUMMARY
from dsense.storage import MODEL_DESCRIPTION
from dsense.store.catalogue import Store
from dsense.store.description import describe


def inspect(
    path: PathLike,
    *,
    verify: bool = False,
    utterance: str | None = None,
    plot: PathLike | None = None,
    overwrite: bool = False,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Describe a folder, or a bundled model by name; or one `utterance` of a store, whose masks
    are drawn in the file `plot`.

    Only to `verify` a store, which reads every cell and changes none, does it start a cluster.
    """
    folder = as_path(path)
    if (plot is not None and utterance is None) or (verify and utterance is not None):
        raise DsenseError("--plot goes with --utterance, and neither with --verify.")
    if describe(folder):
        if utterance is not None:
            figure = None if plot is None else as_path(plot)
            return describe_row(Store(folder), utterance, figure, overwrite=overwrite)
        return _verified(Store(folder), where) if verify else _store(Store(folder))
    if verify or utterance is not None:
        raise DsenseError(f"{folder}: not a store. --verify and --utterance are for those.")
    if (folder / SUMMARY).is_file():
        return _run(folder)
    if (folder / MODEL_DESCRIPTION).is_file() or not folder.exists():
        return _model(path)
    if describe(folder / "train.zarr"):
        raise DsenseError(f"{folder}: an unfinished run. Repeat its command to finish it.")
    raise DsenseError(f"{folder}: not a store, a model or a run. Give a folder that dsense wrote.")


def _verified(store: Store, where: ClusterOptions) -> Outcome:
    with Cluster(**where) as cluster:
        cluster.require_visible(store.path)
        failures = damaged_cells(cluster, store)
    outcome = _store(store)
    found = (
        f"{counted(len(failures), 'item')} missing or damaged" if failures else "every cell whole"
    )
    return replace(
        outcome, message=f"{store.path} is a mask store, with {found}.", failures=failures
    )


def _store(store: Store) -> Outcome:
    description = store.description
    listed = [each for each in store.stored_rows() if each.row.listed]
    samples = sum(each.row.n_samples for each in listed)
    finished = {
        layer.title: sum(layer in each.checksums for each in listed)
        for layer in store.cells().places
    }
    facts = {
        "kind": "store",
        "format_version": description.format_version,
        "pipeline": description.pipeline_name,
        "stft": description.stft.model_dump(),
        "recordings": len({each.row.recording for each in listed}),
        "rows": len(listed),
        "unlisted_rows": description.n_rows - len(listed),
        "hours": round(samples / description.stft.sample_rate_hz / 3600, 3),
        "algorithms": description.labels.get("algorithm", []),
        "columns": list(description.columns.values()),
        "finished_cells": finished,
    }
    return Outcome(message=f"{store.path} is a mask store.", facts=facts)


def _model(folder: PathLike) -> Outcome:
    loaded = model.Model.load(folder)
    facts = {
        "kind": "model",
        "pipeline": loaded.pipeline.name,
        **loaded.pipeline.tables(),
        "learned_values": sum(array.size for array in loaded.arrays.values()),
        "training": loaded.training,
    }
    return Outcome(message=f"{folder} is a model.", facts=facts)


def _run(folder: Path) -> Outcome:
    try:
        summary = json.loads((folder / SUMMARY).read_text(encoding="utf-8"))
        facts = {"kind": "run", **summary["facts"], "failed": len(summary["failures"])}
        verdict, systems = summary.get("verdict", ""), summary["systems"]
        return Outcome(message=f"{folder} is a run.", verdict=verdict, systems=systems, facts=facts)
    except (KeyError, TypeError, ValueError):
        raise DsenseError(f"{folder / SUMMARY}: not a summary that dsense wrote.") from None
