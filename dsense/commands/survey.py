"""`survey`: measure the noise, speech, bandwidth and room of each recording."""

import shlex
from typing import Unpack

from dsense.cluster.cluster import ClusterOptions
from dsense.errors import DsenseError
from dsense.fs.paths import PathLike, as_path
from dsense.fs.record import OutputFolder
from dsense.jobs.in_process import in_process_if_small
from dsense.jobs.inputs import read_input
from dsense.jobs.session import Session
from dsense.jobs.surveying import TABLE, Survey
from dsense.model import Model
from dsense.outcome import Outcome


def survey(
    input: PathLike,
    out: PathLike,
    *,
    clips: int = 10,
    overwrite: bool = False,
    allow_commands: bool = False,
    **cluster_options: Unpack[ClusterOptions],
) -> Outcome:
    """Write survey.csv and report.html into `out`. It needs no clean speech, and writes no audio.

    survey.csv is a manifest of `input`, with the measures as further columns. The report plays
    `clips` recordings. `facts["where"]` is a suggested condition for `enhance`.
    """
    if not 0 <= clips <= 40:
        raise DsenseError(f"--clips must be from 0 to 40, not {clips}.")
    source, root, model = as_path(input), as_path(out), Model.load(None)
    corpus = read_input(source, model.pipeline, allow_commands, root / TABLE)
    job = Survey(corpus, OutputFolder(root, "survey", source, overwrite=overwrite), model)
    command = shlex.join(["dsense", "survey", str(source.absolute()), str(root.absolute())])
    with (
        Session(**cluster_options) as session,
        job.folder.writing(),
        in_process_if_small(session, corpus, job.folder, model),
    ):
        job.measure(session)
        return job.finish(session, clips, command)
