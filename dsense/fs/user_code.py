"""Fingerprints of the files that a user's program or function depends on. No code is run."""

import ast
import itertools
import os
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from dsense.fs.content import file_digest
from dsense.fs.paths import files_below

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
# Unlike the methods of Path, these accept any word, even one that is too long for a file name.
_is_file, _is_folder = os.path.isfile, os.path.isdir


def command_fingerprints(words: Sequence[str], directory: Path) -> list[object]:
    """Return the `fingerprints` of a command line, including `--key=FILE` and `-m MODULE`."""
    modules = [f"{name}.__main__" for flag, name in itertools.pairwise(words) if flag == "-m"]
    return fingerprints([word.rpartition("=")[2] for word in words], directory, modules)


def fingerprints(words: Sequence[str], directory: Path, modules: Sequence[str]) -> list[object]:
    """Return JSON values that change whenever a file that the user's code depends on changes.

    First comes one value for each word: for the file or folder that it names from `directory`, or
    None. Then comes one for each other local module that `modules` or the named Python files
    import, directly or not.
    """
    paths = [directory / os.path.expanduser(word) for word in words]  # noqa: PTH111 (never raises)
    imported = set[Path]()
    for script in filter(_is_python, paths):
        imported |= _with_imports([script], [script.parent, script.resolve().parent, directory])
    for module in modules:
        imported |= _with_imports(_module_files(module, [directory]), [directory])
    others = imported - {path.resolve() for path in paths if _is_file(path)}
    code = sorted((path.name, file_digest(path)) for path in others if path.stat().st_size)
    return [*(_content(path, directory) for path in paths), *code]


def module_file(name: str, directory: Path) -> Path | None:
    """Return the file of the module `name`, which is in `directory` or is installed."""
    specs = list(_specs(name, [directory]))
    return _file_of(specs[-1]) if len(specs) == len(name.split(".")) else None


def _content(path: Path, directory: Path) -> object:
    if _is_file(path):
        return file_digest(path)
    # A folder that holds the working or the temporary folder changes during every run.
    busy = (directory.resolve(), Path(tempfile.gettempdir()).resolve())
    if not _is_folder(path) or any(each.is_relative_to(path.resolve()) for each in busy):
        return None
    return {name: stamp for name, stamp in files_below(path).items() if "__pycache__/" not in name}


def _is_python(path: Path) -> bool:
    if not _is_file(path):
        return False
    with path.open("rb") as file:
        first_line = file.readline(200)
    return path.suffix == ".py" or (first_line.startswith(b"#!") and b"python" in first_line)


def _is_local(path: Path) -> bool:
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return not is_installed and not path.resolve().is_relative_to(_STANDARD_LIBRARY)


def _with_imports(files: list[Path], folders: list[Path]) -> set[Path]:
    """The local ones among `files` and all that they import. `folders` are searched first."""
    found, waiting = set[Path](), list(files)
    while waiting:
        if _is_local(file := waiting.pop()) and file.resolve() not in found:
            found.add(file.resolve())
            for name, level in _imports(file):
                package = file.parents[level - 1 : level] if level else ()
                waiting += _module_files(name, folders, package)
    return found


def _imports(file: Path) -> Iterator[tuple[str, int]]:
    """Each name that the file may import as a module, and its number of leading dots."""
    with suppress(SyntaxError, ValueError):  # running the file will report this better
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((each.name, 0) for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                prefix = f"{node.module}." if node.module else ""
                yield from ((prefix + each.name, node.level) for each in node.names)


def _module_files(name: str, folders: list[Path], package: Sequence[Path] = ()) -> list[Path]:
    """The files that importing `name` runs. A relative import gives its `package`'s folder."""
    if package:
        specs = [*_specs("__init__", package, True), *_specs(name, package, True)]
    else:  # dsense has version numbers of its own, even where it is run from a checkout
        specs = [] if name.partition(".")[0] == "dsense" else list(_specs(name, folders))
    return [file for spec in specs if (file := _file_of(spec))]


def _specs(name: str, folders: Sequence[Path], is_relative: bool = False) -> Iterator[ModuleSpec]:
    """The specs of "a", "a.b" and "a.b.c" for the name "a.b.c", as far as they exist."""
    top, *rest = name.split(".")
    spec = PathFinder.find_spec(top, list(map(str, folders)))
    # As in Python, an installed package comes before a bare folder of the same name.
    if not (is_relative or (spec and spec.origin)) and top not in ("", "__main__"):
        with suppress(ValueError):  # raised for a loaded module that has no spec
            spec = find_spec(top) or spec
    while spec:
        yield spec
        places = list(spec.submodule_search_locations or [])
        spec = PathFinder.find_spec(rest.pop(0), places) if rest else None


def _file_of(spec: ModuleSpec) -> Path | None:
    is_file = spec.has_location and Path(spec.origin or "").is_file()  # not so inside a zip file
    return Path(spec.origin or "") if is_file else None
