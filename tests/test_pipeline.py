import json

import pytest

from dsense import DsenseError
from dsense.pipeline import Pipeline


def test_the_papers_pipeline_is_found_by_name_from_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pipeline = Pipeline.load("ensemble-2013")
    assert list(pipeline.enhancers) == ["mmse", "logmmse", "omlsa", "vts", "indirect-vts"]
    assert len(pipeline.stft.frequencies_hz) == 321
    assert Pipeline.load("pipelines/ensemble-2013.toml") == pipeline
    saved = json.loads(json.dumps(pipeline.tables()))
    assert Pipeline.from_tables(pipeline.name, saved, tmp_path) == pipeline


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = '\ufeff[Enhancers.gentle]\r\nMethod = "logMMSE"\r\nmin_prior_snr_db = -10\r\n'
    text += '[stft]\r\nwindow = "Hann"'
    (tmp_path / "own.toml").write_bytes(text.encode())
    recipe = Pipeline.load(tmp_path / "own.toml").recipes()["gentle"]
    assert (recipe["method"], recipe["min_prior_snr_db"]) == ("logmmse", -10)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no enhancers"),
        ("[enhancers", "not a TOML file"),
        ("[enhancer.vts]", "Did you mean 'enhancers'"),
        ("enhancers = ['vts']", "expected a table"),
        ("[enhancers.logmse]", "Did you mean 'logmmse'"),
        ("[enhancers.mmse]\nsmothing = 0.9", "Did you mean 'smoothing'"),
        ("[enhancers.mmse]\nsmoothing = 2", "smoothing = 2: .*less than 1"),
        ("[enhancers.oracle]\nmethod = 'mmse'", "choose another name"),
        ("[enhancers.mmse]\n[stacker]\nc = [0]", "greater than 0"),
        ("[enhancers.mmse]\n[stft]\nhop_samples = 300", "multiple of hop_samples"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_fix(tmp_path, text, cause):
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(DsenseError, match=rf"own\.toml.*{cause}"):
        Pipeline.load(tmp_path / "own.toml")


def test_a_missing_file_is_not_taken_for_a_bundled_pipeline():
    with pytest.raises(DsenseError, match=r"best\.toml: no such file"):
        Pipeline.load("best.toml")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_pipeline_is_read_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "p.toml").write_text("# für Büros\n[enhancers.logmmse]\n", encoding)
    assert list(Pipeline.load(tmp_path / "p.toml").enhancers) == ["logmmse"]
