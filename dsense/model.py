"""Trained models: folders of JSON and arrays, so that opening one runs nothing."""

import hashlib
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsense.errors import DsenseError
from dsense.pipeline import Pipeline
from dsense.places import PathLike, as_path, remove
from dsense.settings import unknown
from dsense.speech_prior import Mixture
from dsense.stackers.base import Arrays
from dsense.storage import MODEL_DESCRIPTION, UNREADABLE, read_arrays, write_bytes, write_text

FORMAT_VERSION = 1
DEFAULT_MODEL = "fast"
_SPEECH = "speech_"
_BUNDLED = Path(__file__).parent / "data" / "models"


@dataclass(frozen=True)
class Model:
    """`training` holds JSON facts on how the stacker's `arrays` were learned. `speech` is for a
    synthesis that reconstructs."""

    pipeline: Pipeline
    arrays: Arrays
    training: Mapping[str, Any]
    speech: Mixture | None = None

    def recipe(self) -> dict[str, Any]:
        """All but the audio that the model's output depends on, as JSON values."""
        arrays = {
            name: hashlib.sha256(array.tobytes()).hexdigest()
            for name, array in self._all_arrays().items()
        }
        tables, members = self.pipeline.tables(), list(self.pipeline.recipes().values())
        recipe = {**tables["stacker"], "stft": tables["stft"], "members": members, "arrays": arrays}
        return recipe | ({"synthesis": tables["synthesis"]} if self.speech else {})

    def _all_arrays(self) -> Arrays:
        speech = vars(self.speech) if self.speech else {}
        return {**self.arrays, **{_SPEECH + name: array for name, array in speech.items()}}

    def with_outside_members_of(self, declared: Pipeline) -> "Model":
        return replace(self, pipeline=self.pipeline.with_outside_members_of(declared))

    def save(self, folder: Path) -> None:
        """Files are named by their content and listed last, so a crash leaves the older model."""
        older = _listed_files(folder)
        archive = io.BytesIO()
        np.savez(archive, allow_pickle=False, **self._all_arrays())
        arrays = _keep(folder, "arrays.npz", archive.getvalue())
        tables, files = self.pipeline.tables(), {arrays}
        for name, enhancer in self.pipeline.enhancers.items():
            for key, path in enhancer.files().items():
                copy = _keep(folder, f"{key}{path.suffix}", path.read_bytes())
                tables["enhancers"][name][key] = copy
                files.add(copy)
        description = {
            "format": "dsense-model",
            "format_version": FORMAT_VERSION,
            "name": self.pipeline.name,
            "pipeline": tables,
            "members": [[name, each.version] for name, each in self.pipeline.enhancers.items()],
            "arrays": arrays,
            "files": sorted(files),
            "training": self.training,
        }
        write_text(folder / MODEL_DESCRIPTION, json.dumps(description, indent=2) + "\n")
        for name in older - files:
            remove(folder / name)

    @classmethod
    def load(cls, name_or_path: PathLike | None = None) -> "Model":
        """Open a model's folder, or a bundled model by name; by default, the default one."""
        folder = bundled(DEFAULT_MODEL) if name_or_path is None else _find(name_or_path)
        description = _describe(folder)
        try:
            arrays = read_arrays(folder / description["arrays"])
            # The weights depend on the members' order, which a JSON object need not keep.
            tables = description["pipeline"]
            members = {name: tables["enhancers"][name] for name, _ in description["members"]}
            pipeline = Pipeline.from_tables(
                description["name"], tables | {"enhancers": members}, folder / MODEL_DESCRIPTION
            )
            named = [path for each in pipeline.enhancers.values() for path in each.files().values()]
            if any(path.parent != folder for path in named):
                raise ValueError("it names a file outside its folder")
            speech = _take_speech(arrays, pipeline)
            if not pipeline.stacker.accepts(arrays, pipeline.stft, len(members)):
                raise ValueError("its arrays do not fit its settings")
            return cls(pipeline, arrays, description["training"], speech)
        except UNREADABLE as error:
            raise DsenseError(
                f"{folder}: the model is damaged ({error}). Copy or train it again."
            ) from None


def check_destination(folder: Path) -> None:
    """Refuse, before any training, a place that holds something other than a model."""
    if (folder / MODEL_DESCRIPTION).exists():
        _describe(folder)
        return
    ours = (".", "arrays-")  # what an interrupted save leaves
    if folder.is_file() or any(not path.name.startswith(ours) for path in folder.glob("*")):
        raise DsenseError(f"{folder}: exists and is not a model. Choose a new or empty folder.")


def bundled(name: str) -> Path:
    folders = {path.name: path for path in sorted(_BUNDLED.iterdir())}
    if name.lower() not in folders:
        raise DsenseError(f"{unknown('model', name, folders)} For a folder, write ./{name}")
    return folders[name.lower()]


def _find(name_or_path: PathLike) -> Path:
    """A folder that is no model, such as an output called "best", does not hide a bundled one."""
    given, names = as_path(name_or_path), sorted(path.name for path in _BUNDLED.iterdir())
    is_name = isinstance(name_or_path, str) and name_or_path.lower() in names
    if is_name and not (given / MODEL_DESCRIPTION).exists():
        return bundled(str(given))
    if not given.exists():
        raise DsenseError(f"{given}: no such folder, and {unknown('model', str(given), names)}")
    return given.absolute()


def _describe(folder: Path) -> dict[str, Any]:
    try:
        description = json.loads((folder / MODEL_DESCRIPTION).read_text(encoding="utf-8"))
        if description["format"] != "dsense-model":
            raise ValueError
        newer = description["format_version"] > FORMAT_VERSION
    except (OSError, KeyError, TypeError, ValueError):
        raise DsenseError(
            f"{folder}: not a model; it has no {MODEL_DESCRIPTION} of dsense's. "
            f"Give a folder that `dsense train` wrote, or a new one to train into."
        ) from None
    if newer:
        raise DsenseError(f"{folder}: this model was written by a newer dsense. Upgrade dsense.")
    return description


def _take_speech(arrays: dict[str, NDArray], pipeline: Pipeline) -> Mixture | None:
    if not (synthesis := pipeline.reconstruction):
        return None
    speech = Mixture(*(arrays.pop(_SPEECH + each.name) for each in fields(Mixture)))
    shape = (synthesis.components, len(pipeline.stft.frequencies_hz))
    if [each.shape for each in vars(speech).values()] != [shape[:1], shape, shape]:
        raise ValueError("its mixture does not fit its settings")
    return speech


def _listed_files(folder: Path) -> set[str]:
    listed = _describe(folder).get("files", []) if (folder / MODEL_DESCRIPTION).exists() else []
    return {path.name for path in folder.glob("*") if path.name in listed}


def _keep(folder: Path, name: str, content: bytes) -> str:
    path = folder / name
    path = path.with_stem(f"{path.stem}-{hashlib.sha256(content).hexdigest()[:12]}")
    write_bytes(path, content)
    return path.name
