"""Writing the files that a new manifest needs besides the enhanced audio."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from dsense.audio import writing
from dsense.audio.encodings import Encoding
from dsense.audio.files import AudioFile
from dsense.audio.locations import Location
from dsense.corpus.base import Companion, Enhanced
from dsense.errors import DsenseError, Failure, is_fatal
from dsense.fs.content import digest
from dsense.fs.drafts import Draft, Plan, drafted
from dsense.fs.paths import is_remote, stamp
from dsense.fs.record import OutputFolder
from dsense.jobs.session import Session

_Content = AudioFile | Enhanced | Path | str


def write_companions(
    session: Session,
    folder: OutputFolder,
    wanted: Mapping[str, Mapping[str, Companion]],
    output_names: Mapping[str, str],
) -> list[Failure]:
    """Write those that are due, and return the failures. Both mappings are by recording id."""
    everything = (each for own in wanted.values() for each in own.values())
    session.probe((each for each in everything if isinstance(each, Location)), folder)
    contents, plans, owners = dict[str, _Content](), dict[str, Plan](), dict[str, str]()
    errors: dict[str, Exception] = {}
    for id, own in wanted.items():
        entry = folder.entry(output_names[id])
        assert entry
        for name, companion in own.items():
            owners[name] = id
            try:
                contents[name], key = _loaded(session, companion, entry.digest)
                plans[name] = Plan(key, entry.origin)
                if not folder.entry(name):
                    folder.check([name])
            except Exception as error:
                errors[name] = error
    due, changed = folder.due({name: x for name, x in plans.items() if name not in errors})
    errors |= changed
    tasks = [(name, contents[name], plans[name]) for name in sorted(due)]
    # Only the excerpts of audio are worth sending to the workers.
    excerpts = [task for task in tasks if isinstance(task[1], AudioFile)]
    results = list(session.map_items("Cutting references", _draft, excerpts, folder.scratch))
    for task in (task for task in tasks if not isinstance(task[1], AudioFile)):
        try:
            results.append((task, _draft(task, folder.scratch)))
        except (OSError, DsenseError) as error:
            if is_fatal(error):
                raise
            results.append((task, error))
    errors |= {task[0]: each for task, each in results if isinstance(each, Exception)}
    errors |= folder.publish({task[0]: each for task, each in results if isinstance(each, Draft)})
    return [Failure.of(owners[name], error) for name, error in errors.items()]


def _loaded(session: Session, companion: Companion, output_digest: str) -> tuple[_Content, str]:
    """Its content, and its key for the record."""
    if isinstance(companion, Location):
        return (audio := session.audio(companion)), audio.digest
    if isinstance(companion, Enhanced):
        return companion, output_digest
    if callable(companion):
        return (text := companion()), digest(text)
    return companion, digest(stamp(companion))


def _draft(task: tuple[str, _Content, Plan], scratch: Path) -> Draft:
    _, content, plan = task
    return drafted(scratch, plan, partial(_write, content))[0]


def _write(content: _Content, path: Path) -> None:
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif isinstance(content, Enhanced):
        with suppress(OSError):  # some file systems have no hard links
            if not is_remote(content.root):
                os.link(content.path, path)
                return
        path.write_bytes((content.root / content.name).read_bytes())
    elif not isinstance(content, AudioFile):
        with content.open("rb") as original, path.open("wb") as copy:
            shutil.copyfileobj(original, copy)
    else:
        subtype = "PCM_16" if content.encoding.bits in (8, 16) else "FLOAT"
        encoding = Encoding(content.rate_hz, content.n_channels, "WAV", subtype)
        encoding, _ = encoding.for_copy(content.n_samples)
        writing.write(path, encoding, content.pieces(0, content.n_samples))
