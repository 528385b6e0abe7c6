"""`adapt`: learn a model from a corpus's noisy audio alone."""

import math
import time
from dataclasses import replace
from typing import Unpack

from dsense.cluster.cluster import ClusterOptions
from dsense.corpus.inputs import read_corpus
from dsense.enhancers.folder import Folder
from dsense.errors import DsenseError
from dsense.fs.paths import PathLike, as_path
from dsense.jobs.adapting import adapt_into
from dsense.jobs.devices import check_device
from dsense.jobs.model_folder import ModelFolder
from dsense.jobs.session import Session
from dsense.outcome import Outcome
from dsense.pipeline import Pipeline
from dsense.stackers.fusion import Fusion
from dsense.synthesis import Masking


def adapt(
    input: PathLike,
    model: PathLike,
    *,
    pipeline: PathLike | Pipeline = "fast",
    minutes: float = 10,
    speech: PathLike | None = None,
    seed: int = 0,
    where: str | None = None,
    overwrite: bool = False,
    allow_commands: bool = False,
    **cluster_options: Unpack[ClusterOptions],
) -> Outcome:
    """Adapt a pipeline's fusion to the noisy audio of `input`, in about `minutes`.

    No clean speech is needed, but `speech` can add some. If a check on held-out audio shows no
    gain, the folder `model` gets the starting model or the best member instead.
    """
    started = time.monotonic()
    if not 0 < minutes < math.inf or seed < 0:
        raise DsenseError("The minutes must be more than 0, and the seed 0 or more.")
    _require_adaptable(chosen := Pipeline.load(pipeline, default_stacker="fusion"))
    chosen = _with_parent(chosen)
    source = as_path(input)
    folder = ModelFolder(as_path(model), "adapt", source, chosen, overwrite=overwrite)
    folder.require_same_pipeline()
    corpus = read_corpus(source, allow_commands=allow_commands, where=where)
    clean = None
    if speech is not None:
        clean = read_corpus(as_path(speech), side="clean", allow_commands=allow_commands)
    chosen.check()
    with Session(**cluster_options) as session, folder.writing():
        if session.is_chosen:  # a batch queue can take longer than the job
            waiting = time.monotonic()
            _ = session.client
            check_device(session, chosen)
            started += time.monotonic() - waiting
        return adapt_into(folder, session, corpus, clean, started + 60 * minutes, minutes, seed)


def _with_parent(pipeline: Pipeline) -> Pipeline:
    """Unless it says otherwise, a pipeline with other members than `fast` starts from `best`.

    That fusion has learned to combine networks, and its weights need no download.
    """
    stacker = pipeline.stacker
    if (
        "start_from" in stacker.model_fields_set
        or pipeline.recipes() == Pipeline.load("fast").recipes()
    ):
        return pipeline
    return replace(pipeline, stacker=stacker.model_copy(update={"start_from": "best"}))


def _require_adaptable(pipeline: Pipeline) -> None:
    for name, member in pipeline.enhancers.items():
        if isinstance(member, Folder):
            raise DsenseError(
                f"The member {name} is a folder of finished outputs, but adapt must run each "
                f"member on new mixtures. Give it as a command, a function or an ONNX file, or "
                f"leave it out."
            )
    if not isinstance(pipeline.stacker, Fusion) or type(pipeline.synthesis) is not Masking:
        raise DsenseError(
            f"The pipeline {pipeline.name} cannot be adapted, because adapt trains only the "
            f'fusion. Give it a [stacker] table with method = "fusion", and no [synthesis].'
        )
