"""Finding each row's audio: the recording's own, and that of the members that are folders."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dsense.audio.blocks import Block, blocks_of
from dsense.audio.files import AudioFile
from dsense.audio.folders import AudioFolder
from dsense.audio.locations import Location
from dsense.batch.cluster import Cluster
from dsense.batch.probing import Probed
from dsense.enhancers.folder import Folder, Premade, habit_of, require_counterpart
from dsense.enhancers.runner import Source
from dsense.errors import AudioError, DsenseError, Failure
from dsense.manifests.corpus import Corpus, Recording
from dsense.manifests.inputs import read_corpus
from dsense.outputs import OutputFolder
from dsense.pipeline import Pipeline
from dsense.places import is_within
from dsense.storage import digest

_CALIBRATION_FILES = 12


def member_folders(pipeline: Pipeline, source: Path) -> dict[str, AudioFolder]:
    """By member, the outputs made elsewhere for the INPUT `source`."""
    members = pipeline.enhancers.items()
    roots = {name: each.root(source) for name, each in members if isinstance(each, Folder)}
    for name, root in roots.items():
        if not root.is_dir():
            raise DsenseError(f"{root}: no such folder for the member {name}. Correct the path.")
    return {name: AudioFolder(root) for name, root in roots.items()}


def member_files(pipeline: Pipeline, source: Path) -> list[Path]:
    """These are inputs too."""
    return [
        path for each in member_folders(pipeline, source).values() for path in each.files.values()
    ]


def read_input(
    source: Path, pipeline: Pipeline, allow_commands: bool, out: OutputFolder | None = None
) -> Corpus:
    """List INPUT, less any member's folder or output folder that lies within it."""
    folders = member_folders(pipeline, source.absolute()).values() if source.is_dir() else []
    within = (each for each in folders if is_within(each.root, source))
    made = (path for each in within if each.root.name != "noisy" for path in each.files.values())
    skip = {*(out.written_within(source) if out else ()), *(path.resolve() for path in made)}
    corpus = read_corpus(source, skip=skip, allow_commands=allow_commands)
    if not out or corpus.has_clean or not is_within(out.root, source):
        return corpus
    kept, others = [], list(corpus.other_files)
    for each in corpus.recordings:
        if is_within(each.noisy.path, out.root):
            others.append(each.noisy.path)  # the user's, so never to be replaced
        else:
            kept.append(each)
    if not kept:
        raise DsenseError(f"{out.root}: holds all the input. Choose another output folder.")
    return replace(corpus, recordings=kept, other_files=others)


def sources_of(
    id: str, noisy: AudioFile, clean: AudioFile | None, premade: Mapping[str, Premade]
) -> list[Source]:
    """A recording's rows: block by block, and within a block, channel by channel."""
    return [
        Source(id, channel, block, Block(clean, block.index) if clean else None, premade)
        for block in blocks_of(noisy)
        for channel in range(noisy.encoding.channels)
    ]


class Sources:
    """Probes `locations`, and whatever `folders` hold for the recordings."""

    def __init__(
        self,
        cluster: Cluster,
        recordings: Sequence[Recording],
        locations: Iterable[Location],
        folders: dict[str, AudioFolder],
        cache: Path,
    ) -> None:
        made = []
        for folder in folders.values():
            for recording in recordings:
                with suppress(AudioError):  # reported below, for that member alone
                    made.append(Location(folder.counterpart(recording.id)))
        self.probed = Probed(cluster, [*locations, *made], cache)
        self._premade = {name: self._match(each, recordings) for name, each in folders.items()}

    def of(self, id: str, noisy: AudioFile, clean: AudioFile | None = None) -> list[Source]:
        premade = {name: files[id] for name, files in self._premade.items()}
        return sources_of(id, noisy, clean, premade)

    def _match(self, folder: AudioFolder, recordings: Sequence[Recording]) -> dict[str, Premade]:
        found, pairs = {}, []
        # An order that mixes the corpus, and changes little as it grows.
        for recording in sorted(recordings, key=lambda each: digest(each.id)):
            try:
                noisy = self.probed[recording.noisy]
                made = self.probed[Location(folder.counterpart(recording.id))]
                made.require_samples()
                require_counterpart(made, noisy)
            except Exception as error:
                found[recording.id] = Premade(None, Failure.of(recording.id, error).cause)
            else:
                found[recording.id] = Premade(made)
                pairs += [(noisy, made)] if noisy.peak else []
        habit = habit_of(pairs[:_CALIBRATION_FILES])
        return {id: replace(premade, habit=habit) for id, premade in found.items()}
