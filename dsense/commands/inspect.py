"""`inspect`: say what a store, a model or a run holds."""

import json
from pathlib import Path
from typing import Unpack

from dsense import model
from dsense.cluster.cluster import ClusterOptions
from dsense.errors import DsenseError
from dsense.fs.content import MODEL_DESCRIPTION
from dsense.fs.paths import PathLike, as_path
from dsense.jobs.inspecting import describe_block, describe_store, verify_store
from dsense.outcome import Outcome
from dsense.report.page import SUMMARY
from dsense.store.catalogue import Store
from dsense.store.description import describe


def inspect(
    path: PathLike,
    *,
    verify: bool = False,
    utterance: str | None = None,
    plot: PathLike | None = None,
    overwrite: bool = False,
    **cluster_options: Unpack[ClusterOptions],
) -> Outcome:
    """Describe a folder, or a bundled model by name; or one `utterance` of a store, whose masks
    are drawn in the file `plot`.

    Only to `verify` a store, which reads every array and changes none, does it start a cluster.
    """
    folder = as_path(path)
    if (plot is not None and utterance is None) or (verify and utterance is not None):
        raise DsenseError("--plot goes with --utterance, and neither with --verify.")
    if describe(folder):
        if utterance is not None:
            figure = None if plot is None else as_path(plot)
            return describe_block(Store(folder), utterance, figure, overwrite=overwrite)
        return verify_store(folder, cluster_options) if verify else describe_store(Store(folder))
    if verify or utterance is not None:
        raise DsenseError(f"{folder}: not a store. --verify and --utterance are for those.")
    if (folder / SUMMARY).is_file():
        return _run(folder)
    if (folder / MODEL_DESCRIPTION).is_file() or not folder.exists():
        return _model(path)
    if describe(folder / "train.zarr"):
        raise DsenseError(f"{folder}: an unfinished run. Repeat its command to finish it.")
    raise DsenseError(
        f"{folder}: not a store, a model or a run. Give the folder that `extract`, `train`, "
        f"`adapt`, `run` or `score` wrote."
    )


def _model(folder: PathLike) -> Outcome:
    loaded = model.Model.load(folder)
    facts = {
        "kind": "model",
        "pipeline": loaded.pipeline.name,
        **loaded.pipeline.tables(),
        "learned_values": sum(array.size for array in (loaded.arrays or {}).values()),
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
