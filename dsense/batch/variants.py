"""A `run`'s variants: other stackers, trained and scored on the same two stores."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from numpy.typing import NDArray

from dsense.batch.clean_speech import CleanSpeech
from dsense.batch.cluster import Cluster
from dsense.batch.extract import Extraction
from dsense.batch.row_scores import score_recordings
from dsense.batch.signals import Signals
from dsense.batch.train import fit_model
from dsense.enhancers.runner import Source
from dsense.model import Model
from dsense.pipeline import Pipeline
from dsense.scores.summary import RATIO_ORACLE, Score
from dsense.store.catalogue import Store

FOLDER = "variants"


def variant_systems(pipeline: Pipeline) -> list[str]:
    return [RATIO_ORACLE, *pipeline.variants] if pipeline.variants else []


def score_variants(
    cluster: Cluster,
    variants: Mapping[str, Pipeline],
    store: Store,
    speech: CleanSpeech | None,
    tested: Extraction,
    root: Path,
) -> tuple[list[Score], list[str]]:
    """The scores of all the `variant_systems`, and notes from training.

    One at a time, since a forest's model can be hundreds of megabytes.
    """
    if not variants:
        return [], []
    scores = score_recordings(cluster, tested.rows, tested.setup, [RATIO_ORACLE], _ratio_oracle)
    notes = []
    for number, (name, variant) in enumerate(variants.items(), 1):
        cluster.progress.say(f"Variant {number} of {len(variants)}: {name}")
        trained = fit_model(cluster, store, root / FOLDER / name, variant, speech, compare=False)
        notes += [f"{name}: {note}" for note in trained.notes]
        model = load_variant(root, variant)
        setup = replace(tested.setup, pipeline=model.pipeline, model=model)
        scores += score_recordings(cluster, tested.rows, setup, [name], _output)
    return scores, notes


def load_variant(root: Path, variant: Pipeline) -> Model:
    return Model.load(root / FOLDER / variant.name).with_outside_members_of(variant)


def _ratio_oracle(signals: Signals, source: Source) -> list[NDArray]:
    return [signals.masked(signals.oracle)]


def _output(signals: Signals, source: Source) -> list[NDArray]:
    return [signals.output()]
