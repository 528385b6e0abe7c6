"""Finding, for `score`, each system's file for each recording."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from dsense.audio.files import AudioFile
from dsense.audio.locations import Location
from dsense.corpus.base import SIDES, Corpus, Recording
from dsense.corpus.folders import left_out
from dsense.corpus.inputs import read_corpus
from dsense.corpus.outputs import Outputs
from dsense.corpus.pair_folders import paired
from dsense.enhancers.folder import require_counterpart
from dsense.errors import AudioError, DsenseError
from dsense.evaluation.scorer import Scorer
from dsense.evaluation.system_outputs import FileOutputs
from dsense.fs.paths import PathLike, as_path, is_within
from dsense.fs.tables import NoHeaderError
from dsense.jobs.session import Session
from dsense.outcome import CLEAN, NOISY


def output_folders(paths: Sequence[Path]) -> list[Outputs]:
    """The audio at each path. A path that has none is refused."""
    if not paths:
        raise DsenseError("Give at least one folder to score.")
    folders = []
    for path in paths:
        if not path.exists():
            raise DsenseError(f"{path}: no such file or folder. Correct the path.")
        folders.append(Outputs(path.absolute()))
        if not folders[-1].audio:
            why = " ".join([*(x.cause for x in folders[-1].rejected), *folders[-1].notes])
            raise DsenseError(
                f"{path}: no audio found in this folder or its subfolders. {why}".strip()
            )
    return folders


def reference_corpus(
    reference: PathLike | None,
    input: PathLike | None,
    folders: Sequence[Outputs],
    allow_commands: bool,
) -> Corpus:
    """The recordings to score: those of `reference` and `input`, or else of the `folders`."""

    def read(given: PathLike, side: Literal["noisy", "clean"]) -> Corpus:
        source = as_path(given)
        within = (x for x in folders if is_within(x.root, source) and x.root.name not in SIDES)
        outputs = {x.path.resolve() for each in within for x in each.audio.values()}
        skip = (lambda path: path.resolve() in outputs) if outputs else None
        return read_corpus(source, side=side, skip=skip, allow_commands=allow_commands)

    if reference is None:
        return _in_any_of(folders) if input is None else read(input, "noisy")
    try:
        clean = read(reference, "clean")
    except NoHeaderError as error:
        with suppress(NoHeaderError):
            if input is None:
                return read(reference, "noisy")  # its header says that it is not clean
        raise error
    clean.require_pairs()
    return clean if input is None else paired(read(input, "noisy"), clean)


def _in_any_of(folders: Sequence[Outputs]) -> Corpus:
    """Single files are one recording, whatever their names."""
    listed = [each for each in folders if not each.is_one_file] or folders[:1]
    audio = {id: location for each in listed for id, location in each.audio.items()}
    return Corpus(listed[0].root, [Recording(*each) for each in audio.items()])


def named_systems(folders: Sequence[Outputs], unprocessed: Corpus | None) -> dict[str, Outputs]:
    """Name each system after its folder, or by its whole path if that is ambiguous.

    If there is no `unprocessed` audio, a folder named "noisy" is taken as the input.
    """
    recordings = unprocessed.recordings if unprocessed else ()
    inputs = {each.noisy.path.resolve() for each in recordings if each.noisy != each.clean}
    names, systems = [each.root.resolve().name for each in folders], {}
    for name, folder in zip(names, folders, strict=True):
        if inputs and inputs <= {each.path.resolve() for each in folder.audio.values()}:
            continue  # the input is scored anyway
        is_clear = name and names.count(name) == 1 and not (inputs and name == NOISY)
        systems[name if is_clear else str(folder.root)] = folder
    return systems


def system_locations(
    scorer: Scorer, corpus: Corpus, systems: Mapping[str, Outputs], has_input: bool
) -> dict[str, dict[str, Location]]:
    """The files by id and system. The reference or input comes first, and the rest must match."""
    locations: dict[str, dict[str, Location]] = {}
    for recording in corpus.recordings:
        if corpus.has_clean and not recording.clean:
            continue
        own = locations[recording.id] = {CLEAN: recording.clean} if recording.clean else {}
        if has_input and recording.noisy == recording.clean:
            cause = (
                f"{corpus.source}: {recording.id} is mismatched, as it has no noisy file. Add one."
            )
            scorer.give_up(recording.id, [NOISY], AudioError(cause))
        elif has_input:
            own[NOISY] = recording.noisy
        for name, folder in systems.items():
            try:
                one_to_one = folder.is_one_file and len(corpus.recordings) == 1
                own[name] = (
                    Location(folder.root) if one_to_one else folder.counterpart(recording.id)
                )
            except AudioError as error:
                scorer.give_up(recording.id, [name], error)
    return locations


def search_notes(
    corpus: Corpus, folders: Sequence[Outputs], locations: Mapping[str, Mapping[str, Location]]
) -> list[str]:
    """What the searches left out, and the files that match no reference or input."""
    used = {(x.path.resolve(), x.inside) for own in locations.values() for x in own.values()}
    dropped = {each.id for each in corpus.dropped}
    notes, why = list(corpus.notes), f"They have no partner in {corpus.source}."
    for each in folders:
        spare = [id for id, x in each.audio.items() if (x.path.resolve(), x.inside) not in used]
        spare = [id for id in spare if id not in dropped]
        notes += [*each.notes, *left_out(each.root, spare, "file", why)]
    return list(dict.fromkeys(notes))


def matched_outputs(
    scorer: Scorer, id: str, locations: Mapping[str, Location], session: Session
) -> FileOutputs | None:
    """With no reference, an output may be a little longer or shorter, as other tools' often are."""
    files: dict[str, AudioFile] = {}
    for system, location in locations.items():
        try:
            audio = session.audio(location)
            if CLEAN in files:
                audio.require_match(files[CLEAN])
            elif NOISY in files:
                require_counterpart(audio, files[NOISY])
            files[system] = audio
        except Exception as error:
            scorer.give_up(id, locations.keys() - {CLEAN} if system == CLEAN else [system], error)
            if system == CLEAN:
                return None
    return FileOutputs(id, files) if files else None
