"""A `run`'s variants: other stackers, trained and scored on the same two stores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from dsense.batch.clean_speech import CleanSpeech
from dsense.batch.cluster import Cluster
from dsense.batch.scoring import Scorer
from dsense.batch.signals import Setup
from dsense.batch.train import fit_model
from dsense.batch.training_rows import TrainingRows
from dsense.batch.versions import StoredVersions
from dsense.model import Model
from dsense.pipeline import Pipeline
from dsense.storage import digest
from dsense.store.catalogue import Store
from dsense.systems import RATIO_ORACLE

FOLDER = "variants"


def variant_systems(pipeline: Pipeline) -> list[str]:
    return [RATIO_ORACLE, *pipeline.variants] if pipeline.variants else []


def score_variants(
    cluster: Cluster,
    scorer: Scorer,
    recordings: Sequence[StoredVersions],
    variants: Mapping[str, Pipeline],
    store: Store,
    speech: CleanSpeech | None,
    tested: Setup,
    root: Path,
) -> list[str]:
    """Score all the `variant_systems`, and give the notes from their training.

    One at a time, since a forest's model can be hundreds of megabytes.
    """
    if variants:
        scorer.measure(recordings, [RATIO_ORACLE], tested)
    notes = []
    for number, (name, variant) in enumerate(variants.items(), 1):
        cluster.progress.say(f"Variant {number} of {len(variants)}: {name}")
        rows = TrainingRows.of(store, variant)
        trained = fit_model(cluster, rows, root / FOLDER / name, variant, speech, compare=False)
        notes += [f"{name}: {note}" for note in trained.notes]
        model = load_variant(root, variant)
        recipe, setup = (
            digest(model.recipe()),
            replace(tested, pipeline=model.pipeline, model=model),
        )
        scorer.measure([replace(each, recipe=recipe) for each in recordings], [name], setup)
    return notes


def load_variant(root: Path, variant: Pipeline) -> Model:
    return Model.load(root / FOLDER / variant.name).with_outside_members_of(variant)
