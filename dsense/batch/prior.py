"""`prior`: fit the clean-speech mixture that VTS needs, by map-reduce EM."""

from typing import Unpack

from dsense.batch.clean_speech import CleanSpeech
from dsense.batch.cluster import Cluster, ClusterOptions
from dsense.errors import DsenseError
from dsense.manifests.inputs import read_corpus
from dsense.outcome import Outcome, counted
from dsense.places import PathLike, as_path
from dsense.speech_prior import SpeechPrior
from dsense.stft import Stft


def prior(
    speech: PathLike,
    out: PathLike,
    *,
    components: int = 256,
    passes: int = 30,
    seed: int = 0,
    allow_commands: bool = False,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Write a file for the `prior` setting of vts and indirect-vts."""
    if components < 1 or passes < 1 or seed < 0:
        raise DsenseError("Components and passes must be 1 or more, and the seed 0 or more.")
    corpus, path, stft = (
        read_corpus(as_path(speech), side="clean", allow_commands=allow_commands),
        as_path(out),
        Stft(),
    )
    if path.exists():
        try:
            SpeechPrior.load(path)
        except DsenseError:
            raise DsenseError(f"{path}: exists and is not a prior. Choose another name.") from None
    with Cluster(**where) as cluster:
        clean = CleanSpeech.of_files(
            cluster, corpus, stft, "Give more speech, or fewer --components."
        )
        fitted = clean.fit(cluster, components, passes, seed)
    SpeechPrior(fitted.mixture, stft).save(path)
    frames = counted(fitted.n_frames, "frame")
    return Outcome(
        message=f"Fitted {counted(components, 'component')} to {frames}, in {path}.",
        output=path.absolute(),
        done=clean.n_recordings,
        failures=clean.failures,
        facts={"log_likelihood_per_frame": fitted.likelihoods},
    )
