"""Corpus formats from other packages, and what all formats share."""

import textwrap

import numpy as np
import pytest
from helpers import causes, read, sentence, write

import dsense
from dsense.corpus import base
from dsense.corpus.inputs import read_corpus

PLAYLIST = """
    from dsense.audio.locations import Location
    from dsense.corpus.base import Corpus, CorpusFormat, Recording

    class Playlist(CorpusFormat):
        def recognises(self):
            return self.path.suffix == ".m3u" or (self.path / "all.m3u").is_file()

        def read(self):
            path = self.path if self.source.is_file else self.path / "all.m3u"
            self.manifest_names = [path.name]
            files = [path.parent / line for line in path.read_text().splitlines()]
            return Corpus(path, [Recording(f"track-{x.stem}", Location(x)) for x in files])

        def write_manifest(self, outputs):
            text = "".join(f"{x.name} {x.seconds}\\n" for x in outputs.values())
            return {self.manifest_names[0]: text.encode()}
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a distribution on the path, as pip would."""

    def install(module, code):
        about = tmp_path / f"site/{module}-1.0.dist-info"
        about.mkdir(parents=True)
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        (about / "entry_points.txt").write_text(
            f"[dsense.corpus_formats]\nplaylist = {module}:Playlist\n"
        )
        (about.parent / f"{module}.py").write_text(textwrap.dedent(code))
        monkeypatch.syspath_prepend(about.parent)

    return install


def test_a_plug_in_is_enhanced_and_gets_its_manifest_back(tmp_path, install, on):
    install("playlists", PLAYLIST)
    given = write(tmp_path / "in/a.wav", sentence(0)[:8_000])
    (tmp_path / "in/talks.m3u").write_text("a.wav\ngone.wav\n")
    options = {"enhancer": "logmmse", "max_attenuation_db": 0, **on}
    outcome = dsense.enhance(tmp_path / "in/talks.m3u", tmp_path / "out", **options)
    assert list(causes(outcome)) == ["track-gone"]
    assert (tmp_path / "out/talks.m3u").read_text() == "track-a.wav 0.5\n"
    np.testing.assert_array_equal(read(tmp_path / "out/track-a.wav"), read(given))


def test_a_plug_in_can_claim_a_folder_and_leaves_the_others(tmp_path, install):
    install("playlists", PLAYLIST)
    folder = write(tmp_path / "in/a.wav", np.zeros(9)).parent
    assert [each.id for each in read_corpus(folder).recordings] == ["a"]
    (folder / "all.m3u").write_text("a.wav\n")
    assert [each.id for each in read_corpus(folder).recordings] == ["track-a"]


def test_a_broken_plug_in_is_named(tmp_path, install):
    install("not_a_format", "class Playlist: pass")
    with pytest.raises(dsense.DsenseError, match=r"playlist .* subclass of .*CorpusFormat"):
        read_corpus(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("own.csv", "id,noisy\na,a.wav"),
        ("common_voice.tsv", "path\tsentence\na.mp3\tHello"),
        ("nemo.json", '{"audio_filepath": "a.wav"}'),
        ("lhotse.jsonl", '{"id": "a", "sources": [{"type": "file", "source": "a"}]}'),
    ],
)
def test_a_manifest_is_read_once(tmp_path, monkeypatch, name, text):
    calls, real = [], base.Lines
    monkeypatch.setattr(base, "Lines", lambda *given: calls.append(1) or real(*given))
    (tmp_path / name).write_text(text)
    assert len(read_corpus(tmp_path / name).recordings) == len(calls) == 1
