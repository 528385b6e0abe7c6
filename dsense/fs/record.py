"""The record of an output folder: which job wrote which file, from which key, with what content.

Every verb writes and deletes its outputs through `OutputFolder`, which keeps one rule: a job
replaces or deletes only what that same job wrote, and what nobody has changed since.
"""

import os
import posixpath
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path

from dsense.errors import DsenseError, attempt
from dsense.fs.content import digest, encoded, file_digest, sync
from dsense.fs.drafts import Draft, Entry, Plan, drafted
from dsense.fs.identity import Files, is_gone, spellings
from dsense.fs.journal import Journal, Line
from dsense.fs.locks import exclusive, is_only_job, job_folder, require_held
from dsense.fs.paths import (
    REQUESTS_AT_ONCE,
    is_remote,
    is_within,
    move,
    remove,
    remove_tree,
    require_writable,
    stamp,
    stamps,
)
from dsense.fs.spill import DiskSet, chunks

STATE, SHAR_STATE = STATES = ".dsense", "cuts.dsense"
"""The folder of the record. lhotse takes any name in a Shar folder for a field, but not cuts.*."""
_PATHS_REMEMBERED = 10_000


class OutputFolder:
    """A folder as one job sees it. Files are named by their path below `root`, with slashes.

    A job is a `verb` and, if several such jobs may share a folder, its `input` and the name of its
    `only_file`. It never replaces the files in `inputs`. With `overwrite` it may replace others.

    A file reaches the disk first, then its entry does, and then the file moves into place. The
    entry before is kept. So after a crash at any point, the record describes what is there.
    """

    def __init__(
        self,
        root: Path,
        verb: str,
        input: Path | None = None,
        *,
        only_file: str | None = None,
        overwrite: bool = False,
        holds_shar: bool = False,
    ) -> None:
        self.root, self.overwrite, self.inputs = root.absolute(), overwrite, Files()
        paths = [digest(x, only_file) if only_file else x for x in spellings(input, self.root)]
        self.state, self.job = self.root / STATE, [verb, *paths]
        if _uses_shar_state(self.root, holds_shar):
            self.state = self.root / SHAR_STATE
        # Making a path costs more than its `stat`.
        self._path = lru_cache(_PATHS_REMEMBERED)(self.root.joinpath)
        self.id = digest(self.job[:2])
        self.scratch, self.receipts = (self.state / x / self.id for x in ("jobs", "receipts"))
        self.record = self.state / "outputs.jsonl"
        self._journal, self._is_writing, self._may_compact = Journal(self.record), False, False

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep a second run of this job out. `scratch` exists until the block ends."""
        if self._is_writing:
            yield
            return
        with job_folder(self.root, self.scratch, self.state / "lock"):
            self._journal.refresh()
            self._is_writing, self._may_compact = True, True
            try:
                yield
            finally:
                self._is_writing = False

    @property
    def has_record(self) -> bool:
        return self._journal.exists()

    @cached_property
    def contents(self) -> Journal:
        """For work whose files are known only once it is done: what came of it, by name and key."""
        return Journal(self.state / "contents.jsonl")

    def remember(self, lines: Sequence[Line]) -> None:
        """Add to `contents`. Call it while `writing`."""
        with self._alone():
            self.contents.add(lines)

    def entry(self, name: str) -> Entry | None:
        """The latest one, whatever has become of the file."""
        return Entry(*kept[0]) if (kept := self._journal.entries.get(name)) else None

    def names(self, where: Callable[[Entry], object], without: Container[str] = ()) -> DiskSet:
        """The files that exist, and whose latest entries meet a condition."""
        others = self._journal.entries.all_but(without)
        names = (name for name, kept in others if where(Entry(*kept[0])))
        return DiskSet(name for chunk in chunks(names) for name in self._stamps(chunk))

    def has_others(self, name: str) -> bool:
        """Whether the record says that another job wrote it, now or the time before."""
        return not all(map(self.is_own, self._entries(name)))

    def is_own(self, entry: Entry) -> bool:
        """Whether this job wrote it. Any one spelling of the INPUT's path identifies the job."""
        verb, *paths = self.job
        return verb in entry.job[:1] and (not paths or any(x in entry.job for x in paths))

    def check(self, names: Iterable[str]) -> None:
        """Refuse, before any work, to replace an input or a file that dsense did not write."""
        require_writable(self.root)
        present = self._stamps(names := list(names))
        for name in () if self.overwrite or is_remote(self.root) else set(names) - present.keys():
            if os.path.islink(self._path(name)):  # noqa: PTH114 (never raises)
                raise self._refusal(name, "this is a broken link, which dsense did not make")
        self.refuse_inputs(present)
        for name in () if self.overwrite else present:
            if not self.entry(name):
                raise self._refusal(name, "dsense did not write this file")

    def refuse_inputs(self, names: Iterable[str]) -> None:
        for path in map(self._path, names):
            if path in self.inputs:
                raise DsenseError(
                    f"{path}: this is an input, and inputs are never overwritten. "
                    f"Choose another output folder."
                )

    def require_free(self, names: Collection[str], origin: Sequence[str] = ()) -> None:
        """Refuse, before any work, files that this job could not replace."""
        self.check(names)
        for error in self._unwritable(names).values():
            raise error
        for name, its_stamp in self._stamps(names).items():
            self._require_replaceable(name, its_stamp, origin)

    def due(self, plans: Mapping[str, Plan]) -> tuple[set[str], dict[str, DsenseError]]:
        """The files that must be made, and those that cannot be, as they are changed or read-only.

        Refuses the whole job if it would replace another job's file. Call it while `writing`.
        """
        due, changed, renewed = set(plans), {}, []
        for name, its_stamp in self._stamps(plans).items():
            entry, plan = self._match(name, its_stamp), plans[name]
            if entry and entry.key == plan.key:
                due.remove(name)
                if (now := self._reused(entry, its_stamp, plan.origin)) is not entry:
                    renewed.append([name, *now])
                continue
            try:
                self._require_replaceable(name, its_stamp, plan.origin)
            except DsenseError as error:
                if entry or not self._may_replace(self.entry(name), plan.origin):
                    raise
                due.remove(name)
                changed[name] = error
        with self._alone():
            self._renew(renewed)
        changed |= self._unwritable(due)
        return due - changed.keys(), changed

    def adopt(self, names: Iterable[str]) -> None:
        """Make these files this job's own, where they exist. Call it while `writing`."""
        for chunk in chunks(names):
            with self._alone():
                lines = []
                for name, its_stamp in self._stamps(chunk).items():
                    entry = self.entry(name) or Entry("", its_stamp, file_digest(self.root / name))
                    lines += [] if self.is_own(entry) else [[name, *entry._replace(job=self.job)]]
                self._renew(lines)

    def stop_sharing(self, source: str, names: Iterable[str]) -> None:
        """Note that `source` does not need these files. Call it while `writing`."""
        for chunk in chunks(names):
            with self._alone():
                lines = []
                for name in chunk:
                    if (entry := self.entry(name)) and source in entry.shared_with:
                        others = [each for each in entry.shared_with if each != source]
                        lines.append([name, *entry._replace(shared_with=others)])
                self._journal.add(lines)

    def publish(self, drafts: Mapping[str, Draft]) -> dict[str, Exception]:
        """Move the drafts into place. Returns the reason for each one that was not moved."""

        def require_free(name: str) -> None:  # something may have changed since the first check
            self._require_replaceable(name, present[name], entries[name].origin, read=True)

        def put(name: str) -> None:
            move(drafts[name].path, path := self._path(name))
            if (now := stamp(path)) != entries[name].stamp:  # a copy has a new ETag
                renewed.append([name, *entries[name]._replace(stamp=now)])

        entries, renewed = dict[str, Entry](), list[list]()
        if not is_remote(self.root):
            with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:  # a disk commits them together
                list(threads.map(sync, (each.path for each in drafts.values())))
        with self._alone():
            for name, draft in drafts.items():
                shared_with = (self.entry(name) or draft.entry).shared_with
                entries[name] = draft.entry._replace(job=self.job, shared_with=shared_with)
            errors = self._for_each(require_free, list(present := self._stamps(drafts)))
            free = [name for name in drafts if name not in errors]
            self._journal.add([[name, *entries[name]] for name in free])
            errors |= self._for_each(put, free)
            self._journal.add(renewed)
        return errors

    def write(
        self, name: str, content: str | bytes | Iterable[bytes], origin: Sequence[str] = ()
    ) -> None:
        """Publish one file, or raise the reason why not."""
        data = encoded(content) if isinstance(content, str) else content

        def fill(path: Path) -> None:
            with path.open("wb") as file:
                file.writelines([data] if isinstance(data, bytes) else data)

        with self.writing():
            draft, _ = drafted(self.scratch, Plan("", origin), fill)
            for error in self.publish({name: draft}).values():
                raise error

    def remove(self, names: Iterable[str]) -> list[str]:
        """Delete those that this job may replace, but never a file that it did not write or that
        is now an input. Returns the names of the deleted files. Call it while `writing`."""
        removed = []
        with self._alone():
            for name, its_stamp in self._stamps(names).items():
                path, entry = self.root / name, self._match(name, its_stamp, read=True)
                is_safe = is_within(path, self.root) and path not in self.inputs
                if is_safe and self._may_replace(entry, ()):
                    remove(path)
                    removed.append(name)
        return removed

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Other jobs in this folder wait until the block ends."""
        require_held()
        with exclusive(self.state / "lock"):
            if not is_remote(self.root):
                self._journal.read_new_lines()
            if self._may_compact and is_only_job(self.scratch):
                self.contents.refresh()
                self.contents.compact()
                self._journal.compact()
            self._may_compact = False
            yield

    def _renew(self, lines: Sequence[Line]) -> None:
        """Add entries for files that stay as they are. A job that loses one also loses its
        receipts, because no stamp would tell it that the file is no longer its own."""
        jobs = ((old.job[:2], Entry(*x).job[:2]) for name, *x in lines if (old := self.entry(name)))
        for id in set(map(digest, {tuple(old) for old, new in jobs if old != new})) - {self.id}:
            remove_tree(self.receipts.parent / id)
        self._journal.add(lines)

    def _unwritable(self, names: Collection[str]) -> dict[str, DsenseError]:
        """The files whose folders are read-only."""
        errors = {}
        for folder in set(map(posixpath.dirname, names)):
            try:
                require_writable(self.root / folder)
            except DsenseError as error:
                errors[folder] = error
        return {x: errors[folder] for x in names if (folder := posixpath.dirname(x)) in errors}

    def _entries(self, name: str) -> list[Entry]:
        return [Entry(*each) for each in self._journal.entries.get(name, ())]

    def _stamps(self, names: Iterable[str]) -> dict[str, str]:
        """Of the files that exist."""
        paths = {self._path(name): name for name in names}
        return {paths[path]: each for path, each in stamps(paths).items()}

    def _match(self, name: str, its_stamp: str, *, read: bool = False) -> Entry | None:
        """The entry that describes the file as it is now.

        A local file can be edited and keep its stamp, so `read` it before it is lost.
        """
        entries, path = self._entries(name), self._path(name)
        if entries and entries[0].stamp == its_stamp and (is_remote(path) or not read):
            return entries[0]
        content = file_digest(path) if entries and path.is_file() else None
        return next((entry for entry in entries if entry.digest == content), None)

    def _reused(self, entry: Entry, its_stamp: str, origin: Sequence[str]) -> Entry:
        """The entry of an up-to-date file from now on. It is `entry` itself if nothing is new."""
        if entry.stamp != its_stamp:  # so that the file is not read again
            entry = entry._replace(stamp=its_stamp)
        if not entry.job or self.is_own(entry):
            if entry.job[:2] != self.job[:2] or list(entry.origin) != list(origin):  # after a move
                return entry._replace(job=self.job, origin=origin)
        elif origin and origin[0] not in (*entry.origin[:1], *entry.shared_with):
            return entry._replace(shared_with=[*entry.shared_with, origin[0]])
        return entry

    def _may_replace(self, entry: Entry | None, origin: Sequence[str]) -> bool:
        """Another INPUT of the same verb may also replace the output of the very same recording."""
        if entry is None or (entry.job and entry.job[0] != self.job[0]):
            return False
        if self.is_own(entry) or not (entry.job or entry.origin or origin):
            return True
        return any(
            ours and ours == theirs for ours, theirs in zip(origin, entry.origin, strict=False)
        )

    def _require_replaceable(
        self, name: str, its_stamp: str, origin: Sequence[str], *, read: bool = False
    ) -> None:
        if self.overwrite:
            return
        if not (entry := self._match(name, its_stamp, read=read)):
            raise self._refusal(name, "dsense did not write this file, or it was changed since")
        if not self._may_replace(entry, origin):
            verb = f" `dsense {entry.job[0]}`" if entry.job else ""
            source = f", from {entry.origin[0]}" if entry.origin else ""
            raise self._refusal(name, f"this is the output of another{verb} job{source}")

    def _refusal(self, name: str, cause: str) -> DsenseError:
        return DsenseError(
            f"{self.root / name}: {cause}. Choose another output, or pass --overwrite."
        )

    def _for_each(self, action: Callable[[str], None], names: list[str]) -> dict[str, Exception]:
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
            each = threads.map if is_remote(self.root) else map
            errors = list(each(partial(attempt, action), names))
        return {name: error for name, error in zip(names, errors, strict=True) if error}


def _uses_shar_state(root: Path, holds_shar: bool) -> bool:
    """A folder keeps the record that it has, so that it never has two."""
    with suppress(PermissionError):
        return not (root / STATE).exists() if holds_shar else (root / SHAR_STATE).exists()
    return False


def outputs_made_from(source: Path, root: Path) -> Iterable[str]:
    """The names of the files below `root` that its record says were made from within `source`."""
    record, prefix = OutputFolder(root, "enhance", source), f"{source.resolve()}".rstrip("/") + "/"
    names = record.names(
        lambda x: x.origin and (record.is_own(x) or x.origin[0].startswith(prefix))
    )
    if f"{root.resolve()}/" != prefix:
        return names
    # Outputs that were moved into the place of their inputs are now the inputs.
    origins = ((name, entry.origin[0]) for name in names if (entry := record.entry(name)))
    return (name for name, path in origins if path != prefix + name and not is_gone(path))
