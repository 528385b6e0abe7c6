"""Trained models. A model is a folder of JSON and arrays, so it contains no code."""

import hashlib
import io
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.gmm import Gmm
from dsense.errors import DsenseError
from dsense.fs.content import MODEL_DESCRIPTION, UNREADABLE, encoded, read_arrays, versions
from dsense.fs.paths import PathLike, as_path
from dsense.pipeline import DEFAULT_PIPELINE, Pipeline
from dsense.settings import unknown
from dsense.stackers.base import Arrays
from dsense.synthesis import Masking

FORMAT_VERSION = 1
DEFAULT_MODEL = "fast"
_SPEECH = "speech_"
_BUNDLED = Path(__file__).parent / "data" / "models"


@dataclass(frozen=True)
class Model:
    """A pipeline and the `arrays` that its stacker learned. Without arrays, only its members run.

    `training` has JSON facts about the training. `speech` is the GMM for a synthesis that
    reconstructs. `member_versions` are the versions that a saved model was trained with.
    """

    pipeline: Pipeline
    arrays: Arrays | None = None
    training: Mapping[str, Any] = field(default_factory=dict)
    speech: Gmm | None = None
    member_versions: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def ready(
        cls, model: PathLike | None, enhancer: str | None, pipeline: PathLike | Pipeline | None
    ) -> tuple["Model", list[str]]:
        """Return a saved `model` or one `enhancer`, ready to run, and notes for the user.

        `pipeline` declares the user's own members, if the model or the enhancer needs any.
        """
        if model is not None and enhancer is not None:
            raise DsenseError("Give a model or an enhancer, not both.")
        if enhancer is not None:
            saved = ready = cls(Pipeline.load(pipeline or DEFAULT_PIPELINE).with_only(enhancer))
        elif pipeline is None:
            saved = ready = cls.load(model)
        elif model is None:
            raise DsenseError("A pipeline alone cannot enhance. Also give a model or an enhancer.")
        else:
            saved = cls.load(model)
            ready = saved.with_outside_members_of(declared := Pipeline.load(pipeline))
            saved.pipeline.require_use_for(declared)
        for name, version in saved.member_versions.items():
            if (today := saved.pipeline.enhancers[name].version) != version:
                raise DsenseError(
                    f"{model}: it was trained on version {version} of the member {name}, but this "
                    f"dsense has version {today}, whose output differs. Train the model again."
                )
        ready.pipeline.check()
        then, now = saved.pipeline.recipes(), ready.pipeline.recipes()
        changed = (name for name in now if now[name] != then[name])
        return ready, [f"The member {x} has changed since the model was trained." for x in changed]

    def recipe(self) -> Any:
        """Everything that the model's output depends on, except the audio, as JSON values."""
        pipeline = self.pipeline
        if self.arrays is None:
            return [pipeline.stft.model_dump(), pipeline.recipes()]
        arrays = {k: hashlib.sha256(x.tobytes()).hexdigest() for k, x in self._all_arrays().items()}
        tables, members = pipeline.tables(), list(pipeline.recipes().values())
        recipe = {**tables["stacker"], "stft": tables["stft"], "members": members, "arrays": arrays}
        stacker, synthesis = pipeline.stacker, pipeline.synthesis
        if newer := versions(stacker=stacker.version, synthesis=synthesis.version):
            recipe["versions"] = newer
        is_masking = type(synthesis) is Masking
        return recipe if is_masking else recipe | {"synthesis": tables["synthesis"]}

    def _all_arrays(self) -> Arrays:
        speech = vars(self.speech) if self.speech else {}
        return {**(self.arrays or {}), **{_SPEECH + name: array for name, array in speech.items()}}

    def with_outside_members_of(self, declared: Pipeline) -> "Model":
        """This model, with the user's own members taken from the `declared` pipeline."""
        return replace(self, pipeline=self.pipeline.with_outside_members_of(declared))

    def files(self) -> dict[str, bytes]:
        """The files of the model's folder, by name, in the order to write them.

        Names include a hash, and the description is last, so a crash leaves the old model whole.
        """
        files, tables, archive = dict[str, bytes](), self.pipeline.tables(), io.BytesIO()

        def keep(stem: str, suffix: str, content: bytes) -> str:
            files[name := f"{stem}-{hashlib.sha256(content).hexdigest()[:12]}{suffix}"] = content
            return name

        np.savez(archive, allow_pickle=False, **self._all_arrays())
        arrays = keep("arrays", ".npz", archive.getvalue())
        for name, enhancer in self.pipeline.enhancers.items():
            for key, path in enhancer.files().items():
                tables["enhancers"][name][key] = keep(key, path.suffix, path.read_bytes())
        description = {
            "format": "dsense-model",
            "format_version": FORMAT_VERSION,
            "name": self.pipeline.name,
            "pipeline": tables,
            "members": [[name, each.version] for name, each in self.pipeline.enhancers.items()],
            "arrays": arrays,
            "files": sorted(files),
            "training": self.training,
            "has_record": True,  # of which job wrote it, beside the files
        }
        return files | {MODEL_DESCRIPTION: encoded(json.dumps(description, indent=2) + "\n")}

    @classmethod
    def load(cls, name_or_path: PathLike | None = None) -> "Model":
        """Open a model's folder, or a bundled model by its name. The default is "fast".

        >>> Model.load("best").pipeline.name
        'best'
        """
        folder = bundled(DEFAULT_MODEL) if name_or_path is None else _find(name_or_path)
        if not (path := folder / MODEL_DESCRIPTION).is_file():
            raise DsenseError(
                f"{folder}: not a model; it has no {MODEL_DESCRIPTION}. "
                f"Give a folder that `dsense train` wrote."
            )
        try:
            description = json.loads(path.read_text(encoding="utf-8"))
            if description["format"] != "dsense-model":
                raise ValueError(f"the format in {MODEL_DESCRIPTION} is not dsense-model")
            if description["format_version"] > FORMAT_VERSION:
                raise DsenseError(f"{folder}: written by a newer dsense. Upgrade dsense.")
            arrays = read_arrays(folder / description["arrays"])
            # The weights depend on the members' order, which a JSON object need not keep.
            tables = description["pipeline"]
            members = {name: tables["enhancers"][name] for name, _ in description["members"]}
            tables = tables | {"enhancers": members}
            pipeline = Pipeline.from_tables(description["name"], tables, path)
            named = [path for each in pipeline.enhancers.values() for path in each.files().values()]
            if any(file.parent != folder for file in named):
                raise ValueError("it names a file outside its folder")
            speech = _take_speech(arrays, pipeline)
            if not pipeline.stacker.accepts(arrays, pipeline.stft, len(members)):
                raise ValueError("its arrays do not fit its settings")
            member_versions = dict(description["members"])
            return cls(pipeline, arrays, description["training"], speech, member_versions)
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise DsenseError(
                f"{path}: damaged or cut short ({error}). Copy or train the model again."
            ) from None
        except PermissionError as error:
            raise DsenseError(f"{error.filename}: cannot be read ({error.strerror}).") from None
        except UNREADABLE as error:
            raise DsenseError(
                f"{folder}: the model is damaged ({error}). Copy or train it again."
            ) from None


def pipeline_name(folder: Path) -> str | None:
    """The name of the pipeline of the model in `folder`, even if a plug-in of it is missing."""
    with suppress(*UNREADABLE):
        return json.loads((folder / MODEL_DESCRIPTION).read_text(encoding="utf-8"))["name"]
    return None


def saved_files(folder: Path) -> tuple[list[str], bool]:
    """The names of the files of the model in `folder`, and whether it was saved with a record."""
    with suppress(*UNREADABLE):
        description = json.loads((folder / MODEL_DESCRIPTION).read_text(encoding="utf-8"))
        names = [name for name in description["files"] if "/" not in name]
        return [*names, MODEL_DESCRIPTION], "has_record" in description
    return [], False


def bundled(name: str) -> Path:
    """The folder of a model that comes with dsense."""
    folders = {path.name: path for path in sorted(_BUNDLED.iterdir())}
    if name.lower() not in folders:
        raise DsenseError(f"{unknown('model', name, folders)} For a folder, write ./{name}")
    return folders[name.lower()]


def _find(name_or_path: PathLike) -> Path:
    """Find a model's folder. An output folder called "best" does not hide the bundled model."""
    given, names = as_path(name_or_path), sorted(path.name for path in _BUNDLED.iterdir())
    is_name = isinstance(name_or_path, str) and name_or_path.lower() in names
    if is_name and not (given / MODEL_DESCRIPTION).exists():
        return bundled(str(given))
    if not given.exists():
        raise DsenseError(f"{given}: no such folder, and {unknown('model', str(given), names)}")
    return given.absolute()


def _take_speech(arrays: dict[str, NDArray], pipeline: Pipeline) -> Gmm | None:
    """Remove the GMM from a model's `arrays` and return it, if the pipeline has one."""
    if not (synthesis := pipeline.reconstruction):
        return None
    speech = Gmm(*(arrays.pop(_SPEECH + each.name) for each in fields(Gmm)))
    shape = (synthesis.components, len(pipeline.stft.frequencies_hz))
    if [each.shape for each in vars(speech).values()] != [shape[:1], shape, shape]:
        raise ValueError("its GMM does not fit its settings")
    return speech
