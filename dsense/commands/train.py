"""`train`: fit a pipeline's stacker to a store, on the workers."""

from typing import Unpack

from dsense.cluster.cluster import ClusterOptions
from dsense.fs.paths import PathLike, as_path
from dsense.jobs.devices import check_device
from dsense.jobs.session import Session
from dsense.jobs.training import Training, given_speech
from dsense.outcome import Outcome
from dsense.pipeline import Pipeline
from dsense.store.catalogue import Store


def train(
    store: PathLike,
    model: PathLike,
    *,
    pipeline: PathLike | Pipeline | None = None,
    speech: PathLike | None = None,
    overwrite: bool = False,
    allow_commands: bool = False,
    **cluster_options: Unpack[ClusterOptions],
) -> Outcome:
    """Train on a store's pairs, by default with the pipeline that extracted them.

    A model that is up to date is left as it is. A model of another store or another pipeline is
    replaced only with `overwrite`. `speech` is clean speech for a synthesis that reconstructs, in
    place of the store's.
    """
    chosen = None if pipeline is None else Pipeline.load(pipeline)
    opened, root = Store(as_path(store)), as_path(model)
    chosen = chosen or opened.description.own_pipeline(opened.path)
    job = Training(opened.path, root, chosen, overwrite=overwrite)
    job.folder.require_same_pipeline()
    with Session(**cluster_options) as session:
        check_device(session, chosen)
        session.require_visible(opened.path)
        return job.run(session, opened, given_speech(session, speech, [chosen], allow_commands))
