"""Output files before they are put in place, and what the record of outputs keeps of each."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from dsense.fs.content import file_digest, written_whole
from dsense.fs.paths import is_remote, remove, stamp

T = TypeVar("T")


class Entry(NamedTuple):
    """A file in the record. `stamp` and `digest` describe its content.

    `origin` is the path of the file or manifest that it was made from, the digest of that audio,
    and the audio's own path and segment. `job` is a verb and the digests of its INPUT's paths. The
    first release recorded no job. `shared_with` has the paths of the other files or manifests whose
    jobs found it up to date.
    """

    key: str
    stamp: str
    digest: str
    origin: Sequence[str] = ()
    job: Sequence[str] = ()
    shared_with: Sequence[str] = ()


class Plan(NamedTuple):
    """The `key` and the `origin` that a file will have."""

    key: str = ""
    origin: Sequence[str] = ()


class Draft(NamedTuple):
    """A finished file that is not yet in its place."""

    path: Path
    entry: Entry

    def unkeyed(self) -> "Draft":
        """For a file that lacks something. With no key, the next run makes it again."""
        return self._replace(entry=self.entry._replace(key=""))


def drafted(scratch: Path, plan: Plan, write: Callable[[Path], T]) -> tuple[Draft, T]:
    """Have `write` fill a local file, which becomes a draft in the folder `scratch`."""
    [draft], result = drafted_together(scratch, plan, 1, lambda paths: write(paths[0]))
    return draft, result


def drafted_together(
    scratch: Path, plan: Plan, count: int, write: Callable[[list[Path]], T]
) -> tuple[list[Draft], T]:
    """As `drafted`, for `count` files that are written side by side."""
    paths = [scratch / uuid.uuid4().hex for _ in range(count)]
    written = written_whole if is_remote(scratch) else _written_in_place
    with ExitStack() as stack:
        unfinished = [stack.enter_context(written(path)) for path in paths]
        result, contents = write(unfinished), list(map(file_digest, unfinished))
    made = zip(paths, contents, strict=True)
    return [Draft(x, Entry(plan.key, stamp(x), digest, plan.origin)) for x, digest in made], result


@contextmanager
def _written_in_place(path: Path) -> Iterator[Path]:
    """Nobody knows a draft's name until it is finished, so it needs no second name."""
    try:
        yield path
    except BaseException:
        remove(path)
        raise
