"""The versions of dsense and of the packages that it runs on."""

import functools
import hashlib
import platform
from importlib.metadata import distributions, version
from pathlib import Path

_PACKAGES = (
    "dask",
    "distributed",
    "zarr",
    "numpy",
    "scipy",
    "soundfile",
    "onnxruntime",
    "onnxruntime-gpu",
)


@functools.cache
def name() -> str:
    """The version of dsense with a hash of its source, as one version covers many commits."""
    source = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py"), key=Path.as_posix):
        source.update(path.read_text(encoding="utf-8").encode())
    return f"dsense {version('dsense')}+{source.hexdigest()[:8]}"


def versions() -> dict[str, str]:
    own = {"dsense": name().removeprefix("dsense "), "python": platform.python_version()}
    return own | {each: version(each) for each in _PACKAGES if any(distributions(name=each))}
