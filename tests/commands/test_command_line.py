"""The installed command, in processes of its own."""

import json
import subprocess
import sys

import click
import numpy as np
import psutil
import pytest
import xarray as xr
from clusters import stop
from helpers import COMMAND, command, load, sentence, wait_until, write, write_pairs

import dsense
from dsense.cli import main
from dsense.outcome import Outcome
from dsense.report.terminal import result_lines


@pytest.mark.parametrize("verb", main.commands.values(), ids=main.commands)
def test_help_describes_every_option_and_argument(verb):
    for each in verb.params:
        if isinstance(each, click.Argument):
            assert each.name.upper() in verb.help
        else:
            assert len(each.help.split()) >= 5 and each.help.endswith("."), each.name


def test_help_imports_nothing_slow():
    code = "import sys, dsense.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "click" in loaded and not {"numpy", "pydantic", "dask", "fsspec"}.intersection(loaded)


@pytest.mark.slow
def test_run_on_a_cluster_started_by_hand(tmp_path, by_hand, pairs, small, on):
    write_pairs(tmp_path / "test", 4, first=30)
    words = [
        "run",
        small,
        "out",
        "--train",
        pairs,
        "--test",
        "test",
        "--scheduler",
        by_hand.address,
    ]
    finished = command(*words, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    table = [line.split()[0] for line in finished.stdout.split("\n\n")[1].splitlines()]
    assert table == ["system", "noisy", "logmmse", "omlsa", "stacker", "oracle"]
    out = tmp_path / "out"
    assert {path.name for path in out.glob("[!.]*")} == {
        *("train.zarr", "test.zarr", "model", "enhanced"),
        *("scores.csv", "summary.json", "report.html"),
    }
    systems = dsense.inspect(out).systems
    assert systems["noisy"]["sdr"] + 5 < systems["stacker"]["sdr"] < systems["oracle"]["sdr"]
    rescored = dsense.score(out / "enhanced", reference=tmp_path / "test", **on).systems
    assert rescored["enhanced"] == pytest.approx(systems["stacker"])
    assert load(out / "test.zarr").stacker_mask.count() == load(out / "test.zarr").oracle.count()
    assert dsense.inspect(out / "train.zarr").facts["finished_cells"]["mask of omlsa"] == 20
    assert dsense.inspect(out / "model").facts["learned_values"] == 129 * 259

    written = {path: path.stat().st_mtime_ns for path in out.glob("[em]*/[!.]*")}
    again = command(*words, "--json", cwd=tmp_path)
    assert json.loads(again.stdout)["systems"] == systems
    assert written == {path: path.stat().st_mtime_ns for path in written}

    for side in ("noisy", "clean"):
        (tmp_path / "test" / side / "u31.wav").unlink()
    assert dsense.run(small, out, train=pairs, test=tmp_path / "test", **on).reused == 3
    assert len(list(out.glob("enhanced/*.wav"))) == 3


@pytest.mark.slow
def test_a_killed_extraction_resumes(tmp_path, pairs, small, on):
    rows = pairs.read_text().replace(",noisy/", f",{pairs.parent}/noisy/").splitlines()[1:]
    copies = [f"{copy}{','.join(row.split(',')[:2])}" for copy in range(32) for row in rows]
    manifest, store = tmp_path / "many.csv", tmp_path / "killed"
    manifest.write_text("\n".join(["id,noisy", *copies]))
    words = ["extract", manifest, store, "--pipeline", small, "--workers", "1"]
    process = psutil.Popen([*COMMAND, *map(str, words)], stderr=subprocess.DEVNULL)
    try:
        wait_until((store / "ledger/mask/c").exists)
        listeners = [
            connection.laddr.ip
            for each in [process, *process.children(recursive=True)]
            for connection in each.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
    finally:
        stop(process)
    assert set(listeners) == {"127.0.0.1"}

    resumed = dsense.extract(manifest, store, pipeline=small, **on)
    assert resumed.done and resumed.reused and resumed.done + resumed.reused == 640
    dsense.extract(manifest, tmp_path / "calm", pipeline=small, **on)
    xr.testing.assert_identical(load(store), load(tmp_path / "calm"))


def test_a_bad_file_gives_status_1_and_is_listed(tmp_path):
    write(tmp_path / "in/good.wav", sentence(0))
    (tmp_path / "in/bad.wav").touch()
    finished = command("enhance", "in", "out", "--json", cwd=tmp_path)
    assert finished.returncode == 1
    assert "bad.wav: empty" in finished.stderr
    assert [failure["id"] for failure in json.loads(finished.stdout)["failures"]] == ["bad"]
    assert (tmp_path / "out/good.wav").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("enhance nowhere out", "no such file or folder"),
        ("enhance . out --enhancer logmse", "Did you mean 'logmmse'"),
        ("run ensemble-2031 out --train . --test .", "Did you mean 'ensemble-2013'"),
        ("score .", "no audio found"),
        ("inspect .", "not a store, a model or a run"),
    ],
)
def test_what_cannot_start_gives_status_2_and_one_line(tmp_path, words, cause):
    finished = command(*words.split(), cwd=tmp_path)
    [line] = finished.stderr.splitlines()
    assert finished.returncode == 2 and cause in line
    assert not list(tmp_path.iterdir())


def test_a_fact_that_is_a_numpy_number_is_printed():
    outcome = Outcome(message="Trained.", facts={"share": np.float64(0.5), "none": []})
    assert list(result_lines(outcome, with_facts=True)) == ["Trained.", "  share: 0.5"]
