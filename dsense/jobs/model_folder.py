"""The folder that a job learns a model into."""

from contextlib import suppress
from pathlib import Path

from dsense.errors import DsenseError
from dsense.fs.content import MODEL_DESCRIPTION
from dsense.fs.paths import is_path, require_writable
from dsense.fs.record import OutputFolder
from dsense.model import Model, bundled, pipeline_name, saved_files
from dsense.pipeline import Pipeline


class ModelFolder(OutputFolder):
    """Making it refuses a `pipeline` that cannot train, and a folder that holds something else.

    `parent` is the model that the pipeline starts from.
    """

    def __init__(
        self, root: Path, verb: str, input: Path, pipeline: Pipeline, *, overwrite: bool
    ) -> None:
        super().__init__(root, verb, input, overwrite=overwrite)
        self.pipeline = pipeline
        for name, member in pipeline.enhancers.items():
            paths = (path.resolve() for _, path in member if is_path(path))
            if any(root.resolve() in (path, path.parent) for path in paths):
                raise DsenseError(
                    f"{root}: holds the member {name}, which training would replace. "
                    f"Choose another folder."
                )
        others = (x for x in root.glob("*") if not (x.name[0] == "." or self.entry(x.name)))
        if root.is_file() or (not (root / MODEL_DESCRIPTION).exists() and any(others)):
            raise DsenseError(f"{root}: exists and is not a model. Choose a new or empty folder.")
        require_writable(root)
        if not overwrite and (root / MODEL_DESCRIPTION).exists() and pipeline_name(root) is None:
            raise DsenseError(
                f"{root / MODEL_DESCRIPTION}: damaged, or not written by dsense. To train a new "
                f"model here, pass --overwrite."
            )
        pipeline.stacker.check()
        try:
            parent = pipeline.stacker.parent
            path = bundled(parent) if parent and isinstance(parent, str) else parent
            self.parent = Model.load(path) if path else None
        except DsenseError as error:
            raise DsenseError(
                f"The pipeline {pipeline.name} starts from {parent}: {error}"
            ) from None

    def require_same_pipeline(self) -> None:
        its_pipeline = pipeline_name(self.root)
        if its_pipeline not in (None, self.pipeline.name) and not self.overwrite:
            raise DsenseError(
                f"{self.root}: holds a model of the pipeline {its_pipeline}, which would be lost. "
                f"Choose another folder, or pass --overwrite."
            )

    def up_to_date(self, key: str) -> Model | None:
        """The model here, if it was made from `key`. If not, this job must be free to replace it.

        Call it while `writing`.
        """
        saved, has_record = saved_files(self.root)
        if not has_record:  # the first release did not say which store a model came from
            self.adopt(name for name in saved if not self.entry(name))
        with suppress(DsenseError):
            if (model := Model.load(self.root)).training.get("key") == key:
                self.adopt(saved)
                return model
        self.require_free([MODEL_DESCRIPTION])
        return None

    def save(self, model: Model) -> None:
        """Call it while `writing`."""
        for name, content in (files := model.files()).items():
            self.write(name, content)
        self.remove(self.names(self.is_own, without=files))
