"""Metrics that another distribution offers through entry points."""

import json
import os

import pytest
from helpers import command, rows_of, sentence, write

from dsense import DsenseError
from dsense.evaluation.findings import Requirement
from dsense.metrics import choose_metrics

MODULE = """
import numpy as np
from dsense.metrics.base import Column, Metric, StretchMetric

class Level(StretchMetric):
    version, muted = 1, (60, 60)
    columns = {"level_error": Column("level error", "dB", sign=-1), "level": Column("level", "dB")}

    def of_stretch(self, signals, rate_hz):
        levels_db = 10 * np.log10(np.mean(signals**2, axis=1))
        return np.c_[np.abs(levels_db[1:] - levels_db[0]), levels_db[1:]]

class Peak(Metric):
    version, needs_clean, columns = 1, False, {"peak": Column("peak")}

    def measure(self, audio):
        return [{"peak": max(np.abs(chunk).max() for chunk in audio.chunks)}]

class Twin(Peak):
    pass

class Empty(Peak):
    columns = {}

class Clash(Peak):
    columns = {"sdr": Column("SDR")}

class Needy(Peak):
    package = "no_such_module"

class Unmuted(Level):
    muted = (60,)

class Unfinished(StretchMetric):
    pass
"""
ENTRY_POINTS = """[dsense.metrics]
broken = no_such_module:Metric
Level-Match = my_metrics:Level
peak = my_metrics:Peak
twin = my_metrics:Twin
empty = my_metrics:Empty
clash = my_metrics:Clash
needy = my_metrics:Needy
unmuted = my_metrics:Unmuted
unfinished = my_metrics:Unfinished
stranger = json:JSONDecoder
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder that holds an installed distribution, on the path of this process."""
    (info := tmp_path / "site/my_metrics-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-metrics\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (info.parent / "my_metrics.py").write_text(MODULE)
    monkeypatch.syspath_prepend(info.parent)
    return info.parent


def chosen(*names):
    return [type(each).__name__ for each in choose_metrics(names, [], None, has_clean=True)]


def test_a_plug_in_is_found_by_its_name_or_any_column_beside_broken_ones(site):
    assert chosen() == ["Ratios", "Stoi"]
    assert chosen("level-match") == chosen("level_error") == chosen("LEVEL") == ["Ratios", "Level"]
    assert Requirement.parse("level_match=3").key == "level_error"


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("broken", "broken .* cannot be imported"),
        ("stranger", "must be a subclass"),
        ("unfinished", "must define of_stretch"),
        ("empty", "must define version and columns"),
        ("needy", "peak needs no_such_module. Install it"),
        ("unmuted", "one value for each column"),
        ("clash", "column named 'sdr'"),
        ("peak,twin", "Two metrics have the column peak"),
        ("peek", "Did you mean 'peak'"),
    ],
)
def test_a_plug_in_that_cannot_be_used_is_refused_when_asked_for(site, names, cause):
    with pytest.raises(DsenseError, match=cause):
        chosen(names)


@pytest.mark.slow
def test_a_plug_in_is_scored_required_and_reported(site, tmp_path):
    for name in ("a", "b"):
        for folder, gain in {"pairs/clean": 1, "pairs/noisy": 0.1, "mine": 0.5}.items():
            write(
                tmp_path / folder / f"{name}.wav", gain * sentence(ord(name) % 2), subtype="FLOAT"
            )
    env = os.environ | {"PYTHONPATH": f"{site}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"}
    words = ["score", "mine", "--reference", "pairs", "--out", "out", "--metric", "peak"]
    words += ["--require", "level_error"]
    first = command(*words, "--workers", "1", cwd=tmp_path, env=env)
    assert first.returncode == 0, first.stderr
    assert "level error (dB)" in first.stdout and "+13.98" in first.stdout
    row = rows_of(tmp_path / "out")["mine", "b"]
    assert float(row["level_error"]) == pytest.approx(6.0206, abs=1e-3)
    assert float(row["peak"]) == pytest.approx(abs(sentence(0)).max() / 2, abs=1e-3)
    assert "<th>level error (dB)</th>" in (tmp_path / "out/report.html").read_text("utf-8")

    again = command(*words, "--require", "level_error=6", "--json", cwd=tmp_path, env=env)
    summary = json.loads(again.stdout)
    assert (again.returncode, summary["reused"]) == (1, 2)
    assert [each["id"] for each in summary["failures"]] == ["--require level_error=6"]
    # The saved tables can be shown where the plug-in is not installed.
    assert "level error (dB)" in command("inspect", "out", cwd=tmp_path).stdout
