"""`prior`: fit the GMM of clean speech that VTS needs, by map-reduce EM."""

from typing import Unpack

from dsense.cluster.cluster import ClusterOptions
from dsense.corpus.inputs import read_corpus
from dsense.dsp.gmm import SpeechPrior
from dsense.dsp.stft import Stft
from dsense.errors import DsenseError
from dsense.fs.paths import PathLike, as_path
from dsense.fs.record import OutputFolder
from dsense.jobs.session import Session
from dsense.jobs.training import clean_speech
from dsense.outcome import Outcome, counted


def prior(
    speech: PathLike,
    out: PathLike,
    *,
    components: int = 256,
    passes: int = 30,
    seed: int = 0,
    where: str | None = None,
    overwrite: bool = False,
    allow_commands: bool = False,
    **cluster_options: Unpack[ClusterOptions],
) -> Outcome:
    """Write a file for the `prior` setting of vts and indirect-vts."""
    if components < 1 or passes < 1 or seed < 0:
        raise DsenseError("Components and passes must be 1 or more, and the seed 0 or more.")
    source, path, stft = as_path(speech), as_path(out), Stft()
    corpus = read_corpus(source, side="clean", allow_commands=allow_commands, where=where)
    folder = OutputFolder(path.parent, "prior", source, overwrite=overwrite)
    folder.inputs += corpus.files()
    folder.require_free([path.name])
    with Session(**cluster_options) as session, folder.writing():
        clean = clean_speech(session, corpus, stft, components)
        fitted = clean.fit(session, components, passes, seed)
        folder.write(path.name, SpeechPrior(fitted.gmm, stft).as_bytes())
    frames = counted(fitted.n_frames, "frame")
    return Outcome(
        message=f"Fitted {counted(components, 'component')} to {frames}, in {path}.",
        output=path.absolute(),
        done=len({each.fingerprint for each in clean.pieces}),
        failures=clean.failures,
        notes=clean.notes,
        facts={"log_likelihood_per_frame": fitted.likelihoods},
    )
