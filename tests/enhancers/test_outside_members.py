import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import soxr
from clusters import interruptible
from helpers import (
    COMMAND,
    RATE,
    causes,
    load,
    read,
    sentence,
    snr_db,
    wait_until,
    with_noise,
    write,
    write_pairs,
)
from members import scaled, wiener

import dsense
from dsense.model import Model
from dsense.pipeline import Pipeline

FRAMING = "[stft]\nframe_samples = 256\nhop_samples = 128\n[stacker]\nc = 0.001\n"
SLOW = pytest.mark.slow


@pytest.fixture
def declare(tmp_path):
    """Write a pipeline beside a copy of members.py, far from the workers' directory."""
    shutil.copy(Path(__file__).parents[1] / "members.py", tmp_path)

    def write_pipeline(text, name="own"):
        (tmp_path / f"{name}.toml").write_text(FRAMING + text)
        return tmp_path / f"{name}.toml"

    return write_pipeline


def program(*words):
    return f"command = {json.dumps([sys.executable, *words])}\n"


@SLOW
@pytest.mark.parametrize(
    "member",
    [
        "function = 'members.py:liar'",
        "function = 'members:liar'",
        program("members.py", "liar", "{input}", "{output}"),
    ],
    ids=["file", "module", "command"],
)
def test_a_lying_member_is_corrected_and_recorded(tmp_path, declare, member, on):
    noisy = with_noise(sentence(0)) / 50
    write(tmp_path / "in/a b;$(x).wav", noisy, subtype="FLOAT")
    pipeline = declare(f"[enhancers.logmmse]\n[enhancers.own]\n{member}")
    outcome = dsense.extract(
        tmp_path / "in", tmp_path / "store", pipeline=pipeline, keep_waveforms=True, **on
    )
    assert outcome.notes == [
        "Corrected own in 1 block, typically for a delay of 24.0 ms, "
        "inverted polarity, a gain of +40 dB."
    ]
    row = load(tmp_path / "store").isel(utterance=0)
    assert snr_db(wiener(noisy, RATE), row.waveform.sel(algorithm="own").values) > 25
    np.testing.assert_allclose(row.delay_seconds, [np.nan, 0.024])
    np.testing.assert_allclose(row.gain, [np.nan, -100], rtol=0.02)


def run_alone(pipeline, samples, name="own"):
    return dsense.load(enhancer=name, pipeline=pipeline).enhance(samples, RATE)


@pytest.mark.parametrize("length", [1, 100, 800, pytest.param(121 * RATE + 1, marks=SLOW)])
def test_a_delayed_members_output_is_in_step_to_the_last_sample(declare, length):
    noisy = np.random.default_rng(0).uniform(-0.1, 0.1, length).astype(np.float32)
    # A gain this near to 1 is not corrected, so it shows that the member ran.
    options = "options = {delay = 4000, gain = 0.75}"
    pipeline = declare(f"[enhancers.own]\nfunction = 'members.py:scaled'\n{options}")
    np.testing.assert_allclose(run_alone(pipeline, noisy), 0.75 * noisy, atol=1e-6)


def test_a_member_gets_the_rate_and_level_that_it_asks_for(tmp_path, declare):
    times = np.arange(2 * RATE) / RATE
    low, high = (np.sin(2 * np.pi * hz * times) / 1_000 for hz in (500, 6_000))
    pipeline = declare(
        "[enhancers.own]\nfunction = 'members.py:reporting_low_pass'\n"
        "sample_rate_hz = 48000\nlevel_dbfs = -35"
    )
    output = run_alone(pipeline, low + high)
    given = json.loads((tmp_path / "given.json").read_text())
    assert given == [48_000, pytest.approx(2.1), pytest.approx(-35, abs=0.01)]
    np.testing.assert_allclose(output[800:-800], low[800:-800], atol=1e-6)


@SLOW
def test_each_fault_fails_one_file_for_one_member(tmp_path, declare, on):
    faults = {
        "nan": "NaN",
        "long": r"returned 43200 samples for 14400",
        "short": r"returned 6400 samples",
        "stereo": "expected mono",
        "exit": "exited with status 3",
        "segfault": "signal 11",
        "hang": "stopped after 8 s",
        "error": "raised ValueError: no good",
    }
    for name, length in {"a": 2 * RATE, "bad": 12_800, "c": 2 * RATE}.items():
        write(tmp_path / f"in/{name}.wav", with_noise(sentence(0))[:length] / 2)
    members = "".join(
        f"[enhancers.{fault}]\nfunction = 'members.py:flaky'\noptions.fault = '{fault}'\n"
        + ("timeout_seconds = 8\n" if fault == "hang" else "")
        for fault in faults
    )
    pipeline = declare("[enhancers.logmmse]\n" + members)
    outcome = dsense.extract(tmp_path / "in", tmp_path / "store", pipeline=pipeline, **on)
    for fault, failure in zip(sorted(faults), outcome.failures, strict=True):
        assert re.search(rf"bad\.wav: {fault} failed: .*{faults[fault]}", failure.cause)
    has_mask = load(tmp_path / "store").mask.notnull().any(["frame", "frequency"])
    assert has_mask.values.tolist() == [[True] * 9, [True] + [False] * 8, [True] * 9]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("import sys; sys.exit('out of luck')", "exited with status 1, saying 'out of luck'"),
        ("pass", "wrote no {output}"),
        ("import sys; sys.exit('bad key ' + sys.argv[3][6:])", "saying 'bad key ...'"),
        (
            "import sys, soundfile as s; x, r = s.read(sys.argv[1]); x[-8000:] = 0; "
            "s.write(sys.argv[2], x, r)",
            "dropped the ending",
        ),
        ("import sys; open(sys.argv[2], 'w').write('not audio at all')", "output: unreadable"),
        pytest.param("import time; time.sleep(600)", "stopped after 4 s", marks=SLOW),
    ],
)
def test_a_command_that_fails_is_named(declare, script, cause):
    member = (
        program("-c", script, "{input}", "{output}", "--key=not-for-reports")
        + "timeout_seconds = 4"
    )
    pipeline = declare(f"[enhancers.own]\n{member}")
    with pytest.raises(dsense.DsenseError, match=f"own failed: .*{re.escape(cause)}"):
        run_alone(pipeline, sentence(0))


def test_a_failed_member_leaves_no_output_file(tmp_path, declare, on):
    given = write(tmp_path / "a.wav", sentence(0))
    pipeline = declare("[enhancers.own]\n" + program("-c", "pass", "{input}", "{output}"))
    outcome = dsense.enhance(given, tmp_path / "out", enhancer="own", pipeline=pipeline, **on)
    assert "wrote no {output}" in causes(outcome)["a"] and not list(tmp_path.glob("out/*.wav"))


@SLOW
def test_a_folder_is_aligned_and_only_its_changed_files_are_redone(tmp_path, declare, on):
    folder = write_pairs(tmp_path / "in", 5).parent
    honest = {path.stem: wiener(read(path), RATE) for path in sorted(folder.glob("noisy/*"))}
    for id in list(honest)[:4]:
        made = soxr.resample(scaled(honest[id], RATE, -0.01, 800, 800), RATE, 48_000)
        write(
            folder / f"theirs/{id}.flac",
            made[: len(made) - 24_000 * (id == "u03") - 2_400 * (id == "u03")],
            48_000,
            "PCM_24",
        )
    pipeline = declare("[enhancers.own]\nfolder = '{input}/theirs'")
    failed = causes(dsense.extract(folder, tmp_path / "store", pipeline=pipeline, **on))
    assert "u03.flac has" in failed.pop("u03") and "no file for u04" in failed.pop("u04")
    assert not failed
    row = load(tmp_path / "store").sel(utterance="u01", algorithm="own")
    assert row.delay_seconds == 0.05
    assert snr_db(honest["u01"], row.waveform.dropna("sample").values) > 15

    dsense.enhance(folder, tmp_path / "out", enhancer="own", pipeline=pipeline, **on)
    write(folder / "theirs/u02.flac", 0.99 * read(folder / "theirs/u02.flac"), 48_000, "PCM_24")
    again = dsense.enhance(folder, tmp_path / "out", enhancer="own", pipeline=pipeline, **on)
    assert (again.done, again.reused) == (1, 2)
    again = dsense.extract(folder, tmp_path / "store", pipeline=pipeline, **on)
    assert (again.done, again.reused) == (1, 2)
    with pytest.raises(dsense.DsenseError, match="inputs are never overwritten"):
        write(folder / "theirs/u04.wav", honest["u04"])
        dsense.enhance(
            folder, folder / "theirs", enhancer="own", pipeline=pipeline, overwrite=True, **on
        )


def test_another_package_can_offer_a_member(tmp_path, declare, monkeypatch):
    (tmp_path / "theirs-1.2.dist-info").mkdir()
    (tmp_path / "theirs-1.2.dist-info/METADATA").write_text("Name: theirs\nVersion: 1.2\n")
    (tmp_path / "theirs-1.2.dist-info/entry_points.txt").write_text(
        "[dsense.enhancers]\nwiener = members:wiener\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    noisy = with_noise(sentence(0)) / 2
    output = run_alone(declare("[enhancers.wiener]"), noisy, "wiener")
    assert snr_db(wiener(noisy, RATE), output) > 25


def test_editing_a_members_code_changes_its_recipe_and_moving_it_does_not(tmp_path, declare):
    command = program("members.py", "wiener", "{input}", "{output}")
    path = declare(f"[enhancers.a]\nfunction = 'members:wiener'\n[enhancers.b]\n{command}")
    before = Pipeline.load(path).recipes()
    moved = shutil.copytree(tmp_path, tmp_path / "moved")
    assert Pipeline.load(moved / path.name).recipes() == before
    (tmp_path / "members.py").write_text("# edited")
    after = Pipeline.load(path).recipes()
    assert after["a"] != before["a"] and after["b"] != before["b"]


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        ("command = 'denoise {input} {output}'", "give a list of words"),
        ("command = ['no-such-denoiser', '{input}', '{output}']", "no such program"),
        ("function = 'no_such_module.part:f'", "no such module"),
        ("folder = 'nowhere'", "no such folder"),
        ("function = 'members:wiener'\ntimeout = 3", "Did you mean 'timeout_seconds'"),
    ],
)
def test_a_member_that_cannot_run_is_refused_before_any_work(
    tmp_path, declare, pairs, member, cause, on
):
    with pytest.raises(dsense.DsenseError, match=cause):
        dsense.extract(
            pairs, tmp_path / "store", pipeline=declare(f"[enhancers.own]\n{member}"), **on
        )
    assert not (tmp_path / "store").exists()


@SLOW
def test_a_model_only_names_its_outside_members_and_gets_by_without_one(
    tmp_path, declare, pairs, on
):
    pipeline = declare(
        "[enhancers.logmmse]\n[enhancers.own]\nfunction = 'members:flaky'\noptions.fault = 'exit'"
    )
    dsense.extract(pairs, tmp_path / "store", pipeline=pipeline, **on)
    model = dsense.train(tmp_path / "store", tmp_path / "model", **on).output
    for description in (model / "model.json", tmp_path / "store/zarr.json"):
        assert "flaky" not in description.read_text()

    speech = sentence(40) / 2
    write(tmp_path / "in/good.wav", with_noise(speech))
    write(tmp_path / "in/bad.wav", with_noise(speech)[:12_000])
    with pytest.raises(dsense.DsenseError, match=r"own cannot run.*--pipeline"):
        dsense.enhance(tmp_path / "in", tmp_path / "out", model=model, **on)
    for done, store in [(2, None), (1, tmp_path / "masks")]:  # it is tried again each time
        outcome = dsense.enhance(
            tmp_path / "in", tmp_path / "out", model=model, pipeline=pipeline, store=store, **on
        )
        assert outcome.done == done and [failure.id for failure in outcome.failures] == ["bad"]
        assert outcome.notes[0] == "Made 1 file from only the members that worked."
    assert snr_db(speech[:12_000], read(tmp_path / "out/bad.wav")) > 9
    assert load(tmp_path / "masks").stacker_mask.sel(utterance="bad").isnull().all()

    description = json.loads((model / "model.json").read_text())
    description["pipeline"]["enhancers"]["own"] = {"function": "members:wiener"}
    (model / "model.json").write_text(json.dumps(description))
    with pytest.raises(dsense.DsenseError, match="unknown enhancer"):
        Model.load(model)


@SLOW
def test_a_liar_and_a_noise_source_cost_the_stacker_little(tmp_path, declare, pairs, on):
    test = write_pairs(tmp_path / "test", 6, first=30)
    honest = "[enhancers.logmmse]\n[enhancers.own]\nfunction = 'members:wiener'\n"
    broken = honest.replace("wiener", "liar") + "[enhancers.hiss]\nfunction = 'members:hiss'"
    scores = [
        dsense.run(declare(text, name), tmp_path / name, train=pairs, test=test, **on).systems
        for name, text in (("honest", honest), ("broken", broken))
    ]
    for system in ("own", "stacker"):
        assert scores[1][system]["sdr"] == pytest.approx(scores[0][system]["sdr"], abs=0.3)


def test_a_folders_suppression_is_not_undone_nor_its_files_taken_as_input(tmp_path, declare, on):
    for number in range(4):
        noise = np.random.default_rng(number).normal(0, 0.1, RATE)
        write(tmp_path / f"in/{number}.wav", noise)
        write(tmp_path / f"in/theirs/{number}.wav", noise / 10)
    pipeline = declare("[enhancers.Own]\nfolder = '{input}/theirs'")
    outcome = dsense.enhance(
        tmp_path / "in", tmp_path / "out", enhancer="Own", pipeline=pipeline, **on
    )
    assert (outcome.done, outcome.failures) == (4, [])
    [note] = outcome.notes  # and none about a correction
    assert note.startswith("Left out 4 files") and note.endswith("a member's outputs.")
    assert read(tmp_path / "out/0.wav").std() == pytest.approx(0.01, rel=0.05)


@SLOW
def test_no_member_outlives_the_command(tmp_path, declare):
    write(tmp_path / "a.wav", sentence(0))
    script = "import os, time; print(os.getpid(), file=open('pid', 'w')); time.sleep(60)"
    declare("[enhancers.own]\n" + program("-c", script, "{input}", "{output}"))
    words = [
        "enhance",
        "a.wav",
        "b.wav",
        "--enhancer",
        "own",
        "--pipeline",
        "own.toml",
        "--workers",
        "1",
    ]
    with subprocess.Popen(
        [*COMMAND, *words],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=interruptible,
    ) as driver:
        wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        driver.send_signal(signal.SIGINT)
        assert "interrupted" in driver.communicate(timeout=50)[1]
    assert driver.returncode == 130
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_functions_file_is_a_module_that_a_process_pool_can_find(tmp_path, declare):
    (tmp_path / "pooled.py").write_text(
        "from multiprocessing import Pool\n"
        "def quieter(samples): return 0.75 * samples\n"
        "def spread(samples, rate_hz):\n"
        "    with Pool(1) as pool: return pool.apply(quieter, [samples])\n"
    )
    pipeline = declare("[enhancers.own]\nfunction = 'pooled.py:spread'\n")
    assert snr_db(sentence(0) * 0.375, run_alone(pipeline, sentence(0) / 2)) > 60
