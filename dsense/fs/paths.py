"""Local paths and fsspec URLs, handled alike.

A URL becomes a `RemotePath`, which has `Path`'s methods and is typed as one here. Credentials are
left to the environment and fsspec's own configuration, so no path holds any.
"""

import errno
import os
import re
import shutil
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TypeGuard, cast

from pydantic import PlainSerializer, PlainValidator

from dsense.errors import DsenseError, is_fatal

PathLike = str | os.PathLike[str]

_URL = re.compile(r"(?P<protocol>[A-Za-z][\w+.-]+)://(?P<host>[^/]*)")
_MOST_ASKED_SINGLY = 8  # a page of a listing costs about as much
REQUESTS_AT_ONCE = 16
_SECRET = re.compile(r"://[^/]*:[^/]*@|://[^/]*:[^/@]*[^/@\d][^@]*@|\?.*=")
_AZURE = ("abfs", "abfss", "adl", "az", "wasb", "wasbs")
_REMEMBER_SECONDS = 60
_roots: dict[str, tuple[float, Path | str]] = {}


def as_path(given: object) -> Path:
    if isinstance(given, Path):
        return given
    if is_path(given):
        return _remote(str(given), **cast(Any, given).storage_options)
    if not isinstance(given, str | os.PathLike):
        raise DsenseError(
            f"Expected a path or a URL, not {type(given).__name__}. To enhance an array, call "
            f'dsense.load("fast").enhance(samples, rate_hz).'
        )
    text = os.fspath(given)
    if not (url := _URL.match(text)):
        if "::" in text and "://" in text:
            raise DsenseError(
                "chained URLs are not read. Give a plain one, such as s3://bucket/in."
            )
        return Path(text)
    if _SECRET.search(text):  # and the message must not repeat it
        raise DsenseError(
            f"a {url['protocol']}:// URL has a password or a token in it, which would reach stores "
            f"and logs. Give credentials through the environment or fsspec's configuration."
        )
    if url["protocol"] == "file":
        return Path(text.removeprefix("file://"))
    name, (checked_at, root) = text[url.end() :].strip("/"), _roots.get(url[0], (0, ""))
    if not root or time.monotonic() - checked_at > _REMEMBER_SECONDS:
        root = _checked_root(url[0], name)
        _roots[url[0]] = time.monotonic(), root  # a manifest may name it on every line
    if isinstance(root, str):
        raise DsenseError(root)
    return root / name


def path_near(text: str, bases: Iterable[Path]) -> Path:
    """As `as_path`, but a URL below one of the `bases` takes that one's options."""
    for base in filter(is_remote, bases):
        if text.startswith(f"{base}".rstrip("/") + "/"):
            return base / text.removeprefix(str(base)).lstrip("/")
    return as_path(text)


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def is_path(value: object) -> TypeGuard[Path]:
    return isinstance(value, Path) or any(
        each.__module__.startswith("upath") for each in type(value).__mro__
    )


def is_remote(path: Path) -> bool:
    return not isinstance(path, Path)


PathSetting = Annotated[Path, PlainValidator(as_path), PlainSerializer(str)]


def joined(base: Path, other: str | Path) -> Path:
    """As `base / other` does for local paths: a URL or an absolute path stands alone."""
    if is_url(text := str(other)):
        return as_path(other)
    if not is_remote(base):
        return base / other
    return Path(text) if text.startswith("/") else (base / text).resolve()


def is_within(path: Path, folder: Path) -> bool:
    """Whether it is below `folder`, once links are followed."""
    return str(path.resolve()).startswith(
        str(folder.resolve()).rstrip("/" + os.sep) + _slash(folder)
    )


def file_system(path: Path) -> tuple[Any, str]:
    """A remote path's fsspec file system, and its name there."""
    return cast(Any, path).fs, cast(Any, path).path


def stamp(path: Path) -> str:
    """Size, and modification time or ETag: while they hold, a file is taken to be unchanged."""
    if is_remote(path):
        system, name = file_system(path)
        return _stamp_in(system.info(name))
    return _local_stamp(path)


def size_in(stamp: str) -> int:
    return int(stamp.partition("@")[0] or 0)


def stamps(paths: Iterable[Path], *, with_ctime: bool = False) -> dict[Path, str]:
    """Of those that exist and may be seen, with few requests for many in one remote folder.

    Copying tools put a modification time back, but not a ctime.
    """
    found, by_folder = {}, defaultdict[Path, list[Path]](list)
    for path in paths:
        if is_remote(path):
            by_folder[path.parent].append(path)
        elif own := local_stamp_if_any(path, with_ctime):
            found[path] = own
    for folder, wanted in by_folder.items():
        listed = {k: x for k, x in _entries(folder, wanted).items() if x["type"] == "file"}
        found |= {path: _stamp_in(listed[path.name]) for path in wanted if path.name in listed}
    return found


def files_below(folder: Path) -> dict[str, str]:
    """Every file's stamp, by its path from `folder` with forward slashes."""
    if is_remote(folder):
        system, name = file_system(folder)
        prefix, found = name.rstrip("/") + "/", system.find(name, detail=True).items()
        return {
            key.removeprefix(prefix): _stamp_in(x) for key, x in found if key.startswith(prefix)
        }
    stamped, root = {}, os.fspath(folder)
    for top, _, names in os.walk(root):
        for path in (f"{top}{os.sep}{name}" for name in names):
            if found_stamp := local_stamp_if_any(path):
                stamped[path[len(root) + 1 :].replace(os.sep, "/")] = found_stamp
    return stamped


def stream_files_below(folder: Path) -> Iterable[tuple[str, str]]:
    """The items of `files_below`. On S3, they are not all held at once."""
    if is_remote(folder) and hasattr(system := file_system(folder)[0], "files_below"):
        return ((name, _stamp_in(x)) for name, x in system.files_below(file_system(folder)[1]))
    return files_below(folder).items()


def names_in(folder: Path) -> Iterator[str]:
    """Those that may be seen. Unlike `iterdir` and `glob`, it does not hold them all."""
    if is_remote(folder):
        yield from cast(Any, folder).names()
    else:
        with suppress(OSError), os.scandir(folder) as entries:
            yield from (entry.name for entry in entries)


def make_folder(folder: Path) -> None:
    """An object store has no folders, and its `mkdir` would make a bucket."""
    if not is_remote(folder):
        folder.mkdir(parents=True, exist_ok=True)


def require_writable(folder: Path) -> None:
    """Refuse, before any work, a local folder that cannot be written in or cannot be made."""
    if is_remote(folder):  # only a write would tell, and each job begins with one
        return
    nearest = next(x for x in (folder.absolute(), *folder.absolute().parents) if os.path.exists(x))  # noqa: PTH110 (never raises)
    if nearest.is_dir() and not os.access(nearest, os.W_OK | os.X_OK, effective_ids=True):
        code = errno.EROFS if os.statvfs(nearest).f_flag & os.ST_RDONLY else errno.EACCES
        raise unwritable(nearest, OSError(code, os.strerror(code)))


def unwritable(folder: Path, error: OSError) -> DsenseError:
    cause = error.strerror or error
    return DsenseError(f"{folder}: cannot write here ({cause}). Choose another folder.")


def move(path: Path, target: Path) -> None:
    """Within one file system. `target` changes at once."""
    make_folder(target.parent)
    if not is_remote(path):
        path.replace(target)
        return
    (system, old), (_, new) = file_system(path), file_system(target)
    system.cp_file(old, new)
    system.rm_file(old)


def remove(path: Path) -> None:
    """If it exists. A remote `unlink` would read the name as a pattern."""
    with suppress(FileNotFoundError):
        if is_remote(path):
            system, name = file_system(path)
            system.rm_file(name)
        else:
            path.unlink()


def remove_tree(folder: Path) -> None:
    if not is_remote(folder):
        shutil.rmtree(folder, ignore_errors=True)
        return
    for name in files_below(folder):
        remove(folder / name)


@contextmanager
def scratch_folder(parent: Path, prefix: str, *, is_private: bool = False) -> Iterator[Path]:
    """Unlike `tempfile`'s, it may be remote, and by default is open to workers of another user."""
    folder = parent / f"{prefix}{uuid.uuid4().hex}"
    if not is_remote(folder):
        folder.mkdir(mode=0o700 if is_private else 0o777)
    try:
        yield folder
    finally:
        remove_tree(folder)


def _local_stamp(path: Path | str, with_ctime: bool = False) -> str:
    status = os.stat(path)  # noqa: PTH116 (several times faster)
    plain = f"{status.st_size}@{status.st_mtime_ns}"
    return f"{plain}@{status.st_ctime_ns}" if with_ctime else plain


def local_stamp_if_any(path: Path | str, with_ctime: bool = False) -> str:
    try:
        return _local_stamp(path, with_ctime)
    except (OSError, ValueError):
        return ""


def _entries(folder: Path, paths: list[Path]) -> dict[str, Mapping[str, Any]]:
    """From listings, while each page has enough of the files to be worth its request."""

    def ask(name: str) -> None:
        system, full_name = file_system(folder / name)
        with suppress(FileNotFoundError, PermissionError):
            found[name] = system.info(full_name)

    found, rest = dict[str, Mapping[str, Any]](), sorted({path.name for path in paths})
    with suppress(PermissionError):  # the files may be readable even so
        while len(rest) > _MOST_ASKED_SINGLY:
            page, count = cast(Any, folder).page_from(rest)
            found |= {name: page[name] for name in rest[:count] if name in page}
            rest = rest[count:]
            if count <= _MOST_ASKED_SINGLY:
                break
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        list(threads.map(ask, rest))
    return found


def _slash(folder: Path) -> str:
    return "/" if is_remote(folder) else os.sep


def _stamp_in(about: Mapping[str, Any]) -> str:
    versions = (about.get(key) for key in ("ETag", "etag", "mtime", "last_modified", "created"))
    return f"{about['size']}@{next(filter(None, versions), '')}"


def _remote(url: str, **options: Any) -> Path:
    from dsense.fs.remote import RemotePath  # slow to import

    if url.partition(":")[0].lower() in _AZURE:
        raise DsenseError(
            f"{url}: dsense does not support Azure storage. Copy the files to a disk or to S3, "
            f"for example with azcopy."
        )
    return cast(Path, RemotePath(url, **options))


def _checked_root(url: str, name: str) -> Path | str:
    """Or why it is of no use. Only `name` is asked for, since the rest may be forbidden."""
    try:
        root = _remote(f"{url}/")
        with suppress(PermissionError):  # whoever reads it will say so
            (root / name).exists()
    except DsenseError as error:
        if is_fatal(error):
            raise
        return str(error)
    except Exception as error:  # each file system has its own
        return (
            f"{url}: cannot be reached ({error}). Check its name and your credentials, and that "
            f"fsspec's package for it is installed, such as s3fs."
        )
    return root
