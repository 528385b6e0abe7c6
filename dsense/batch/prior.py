"""`prior`: fit the clean-speech mixture that VTS needs, by map-reduce EM."""

import itertools
import os
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from dsense.audio.corpus import read_corpus
from dsense.batch.cluster import Cluster, ClusterOptions, batched
from dsense.batch.partitions import Partitions, frames_per_partition
from dsense.batch.probing import Probed
from dsense.batch.sources import sources_of
from dsense.batch.waiting import result_of
from dsense.enhancers.runner import Source
from dsense.errors import DsenseError, Failure
from dsense.outcome import Outcome, counted
from dsense.speech_prior import SpeechPrior, expectation, log_spectra, refine
from dsense.stft import Stft

_FRAMES_PER_COMPONENT = 10


def prior(
    speech: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    components: int = 256,
    passes: int = 30,
    seed: int = 0,
    **where: Unpack[ClusterOptions],
) -> Outcome:
    """Write a file for the `prior` setting of vts and indirect-vts."""
    if components < 1 or passes < 1 or seed < 0:
        raise DsenseError("Components and passes must be 1 or more, and the seed 0 or more.")
    corpus, path, stft = read_corpus(Path(speech), side="clean"), Path(out), Stft()
    if path.exists():
        try:
            SpeechPrior.load(path)
        except DsenseError:
            raise DsenseError(f"{path}: exists and is not a prior. Choose another name.") from None
    files = {each.id: each.clean for each in corpus.recordings if each.clean}
    with Cluster(**where) as cluster:
        probed = Probed(cluster, files.values())
        sources, failures = [], list(corpus.rejected)
        for id, file in files.items():
            try:
                probed[file].require_samples()
                sources += sources_of(id, probed[file], None, {})
            except Exception as error:
                failures.append(Failure.of(id, error))

        def count_frames(source: Source) -> int:
            return stft.count_frames(source.noisy.count_samples(stft.sample_rate_hz))

        batches = batched(
            sources, count_frames, frames_per_partition(sum(map(count_frames, sources)))
        )
        frames = Partitions.load(
            cluster, "Loading speech", _load, [(batch, stft) for batch in batches]
        )
        [sizes] = frames.sum(_size) if batches else [[]]
        if sum(sizes) < _FRAMES_PER_COMPONENT * components:
            raise DsenseError(
                f"{corpus.source}: {counted(sum(sizes), 'frame')} of speech are too few for "
                f"{components} components, which need {_FRAMES_PER_COMPONENT} each. Give more "
                f"speech, or fewer --components."
            )
        steps = refine(
            _seeds(frames, sizes, components, seed), lambda m: frames.sum(expectation, m)
        )
        cluster.progress.start("Fitting the mixture")
        likelihoods = []
        for mixture, likelihood in itertools.islice(steps, passes):
            fitted = SpeechPrior(mixture, stft)
            likelihoods.append(round(likelihood, 3))
            cluster.progress.update(len(likelihoods) / passes)
    fitted.save(path)
    return Outcome(
        message=f"Fitted {counted(components, 'component')} to {sum(sizes):,} frames, in {path}.",
        output=path.absolute(),
        done=len({source.id for source in sources}),
        failures=sorted(failures),
        facts={"log_likelihood_per_frame": likelihoods},
    )


def _load(sources: list[Source], stft: Stft) -> NDArray:
    waveforms = (each.noisy.read(each.channel, stft.sample_rate_hz) for each in sources)
    return np.concatenate([log_spectra(waveform, stft) for waveform in waveforms])


def _size(frames: NDArray) -> tuple[list[int]]:
    return ([len(frames)],)


def _seeds(frames: Partitions, sizes: list[int], count: int, seed: int) -> NDArray:
    """(count, frequency) frames, drawn evenly from all the partitions."""
    chosen = np.random.default_rng(seed).choice(sum(sizes), count, replace=False)
    starts = itertools.accumulate(sizes, initial=0)
    picks = [
        frames.cluster.submit(_pick, chosen - start, given=(future,))
        for future, start in zip(frames.futures, starts, strict=False)
    ]
    return np.concatenate([result_of(frames.cluster.client, pick) for pick in picks])


def _pick(positions: NDArray, frames: NDArray) -> NDArray:
    return frames[positions[(positions >= 0) & (positions < len(frames))]]
