"""`survey`: measure the noise, speech, bandwidth and room of each recording."""

from typing import Unpack

from dsense.cluster.cluster import ClusterOptions
from dsense.fs.paths import PathLike, as_path
from dsense.fs.record import OutputFolder
from dsense.jobs.devices import check_device
from dsense.jobs.in_process import in_process_if_small
from dsense.jobs.inputs import list_input
from dsense.jobs.session import Session
from dsense.jobs.surveying import TABLE, Survey
from dsense.model import Model
from dsense.outcome import Outcome
from dsense.report.common import DEFAULT_CLIPS, check_clip_count, command_line


def survey(
    input: PathLike,
    out: PathLike,
    *,
    clips: int = DEFAULT_CLIPS,
    where: str | None = None,
    overwrite: bool = False,
    allow_commands: bool = False,
    **cluster_options: Unpack[ClusterOptions],
) -> Outcome:
    """Write survey.csv and report.html into `out`. It needs no clean speech, and writes no audio.

    survey.csv is a manifest of `input`, with the measures as further columns. The report plays
    `clips` recordings. `where` selects recordings by the columns that they already have. In the
    result, `facts["where"]` is a suggested condition on the new columns.
    """
    check_clip_count(clips)
    source, root, model = as_path(input), as_path(out), Model.load("fast")
    # The output is the table, so `out` itself may hold the input.
    listing = list_input(source, model.pipeline, allow_commands, root / TABLE, where=where)
    folder = OutputFolder(root, "survey", source, overwrite=overwrite)
    job = Survey(listing, folder, model)
    options = {
        "--where": where,
        "--clips": None if clips == DEFAULT_CLIPS else clips,
        "--allow-commands": allow_commands,
    }
    with (
        Session(**cluster_options) as session,
        folder.writing(),
        in_process_if_small(session, listing, folder, model),
    ):
        check_device(session)
        job.measure(session)
        command = command_line(["survey", source.absolute(), folder.root], options)
        return job.finish(session, clips, command)
