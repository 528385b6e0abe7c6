"""Finding the clean speech that a reconstruction learns from, and refusing too little."""

from collections.abc import Sequence

from dsense.batch.clean_speech import CleanSpeech
from dsense.batch.cluster import Cluster
from dsense.batch.training_rows import TrainingRows
from dsense.errors import DsenseError
from dsense.manifests.corpus import Corpus
from dsense.manifests.inputs import read_corpus
from dsense.pipeline import Pipeline
from dsense.places import PathLike, as_path

_MORE_SPEECH = "Give more with --speech, or set fewer components in [synthesis]."


def given_speech(
    cluster: Cluster,
    speech: PathLike | None,
    pipelines: Sequence[Pipeline],
    allow_commands: bool,
) -> CleanSpeech | None:
    """For `pipelines` that share an STFT."""
    if speech is None:
        return None
    if not _most_components(pipelines):
        raise DsenseError(
            f'--speech is for a [synthesis] with method = "gmm", which the pipeline '
            f"{pipelines[0].name} does not have. Leave it out."
        )
    corpus = read_corpus(as_path(speech), side="clean", allow_commands=allow_commands)
    return enough_speech(cluster, corpus, pipelines)


def enough_speech(
    cluster: Cluster, corpus: Corpus, pipelines: Sequence[Pipeline]
) -> CleanSpeech | None:
    """Refuses too little at once. None if no synthesis needs any."""
    if not (components := _most_components(pipelines)):
        return None
    clean = CleanSpeech.of_files(cluster, corpus, pipelines[0].stft, _MORE_SPEECH)
    clean.require_enough(clean.n_frames, components)
    return clean


def stored_speech(training: TrainingRows, pipelines: Sequence[Pipeline]) -> CleanSpeech | None:
    """Likewise, of the rows that are not held out."""
    if not (components := _most_components(pipelines)):
        return None
    clean = CleanSpeech.of_rows(training.store.cells(), training.not_held, _MORE_SPEECH)
    clean.require_enough(clean.n_frames, components)
    return clean


def _most_components(pipelines: Sequence[Pipeline]) -> int:
    return max((x.reconstruction.components for x in pipelines if x.reconstruction), default=0)
