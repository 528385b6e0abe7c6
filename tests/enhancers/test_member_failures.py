import json
import subprocess
import sys

import psutil
import pytest
from helpers import COMMAND, RATE, sentence, wait_until, write

import dsense

CODE = """
import os, subprocess, sys, time

def hang(samples, rate):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(90)"])
    print(os.getpid(), child.pid, file=open("calls", "a"), flush=True)
    time.sleep(90)

def fail(samples, rate):
    print("called", file=open("calls", "a"), flush=True)
    if not os.path.exists("mended"):
        raise OSError("not yet")
    return samples

def log_in(options):
    raise KeyError(f"refused {options}, or {options['headers']['bearer'].split()[1]}")

def leak(samples, rate, **options):
    return log_in(options)

if __name__ == "__main__":
    hang(0, 0) if sys.argv[1] == "hang" else log_in(sys.argv[2])
"""


@pytest.fixture
def declare(tmp_path):
    (tmp_path / "own.py").write_text(CODE)

    def load(text):
        (tmp_path / "own.toml").write_text(f"[enhancers.own]\n{text}")
        return dsense.load(enhancer="own", pipeline=tmp_path / "own.toml")

    return load


def program(*words):
    return f"command = {json.dumps([sys.executable, 'own.py', *words, '{input}', '{output}'])}"


def cause_of(model):
    with pytest.raises(dsense.DsenseError) as raised:
        model.enhance(sentence(0), RATE)
    return str(raised.value)


@pytest.mark.parametrize(
    ("name", "seconds", "cause"),
    [("fail", 60, "not yet"), pytest.param("hang", 5, "stopped after 5 s", marks=pytest.mark.slow)],
)
def test_a_failure_on_the_test_sentence_is_found_once(tmp_path, declare, name, seconds, cause):
    model = declare(f"function = 'own.py:{name}'\ntimeout_seconds = {seconds}")
    for _ in range(3):
        assert cause in cause_of(model)
    assert len((tmp_path / "calls").read_text().splitlines()) == 1


def test_the_next_run_tests_a_failed_member_again(tmp_path, declare):
    assert "on a test sentence" in cause_of(declare("function = 'own.py:fail'"))
    (tmp_path / "mended").touch()
    assert declare("function = 'own.py:fail'").enhance(sentence(0), RATE).any()


def test_a_functions_traceback_is_logged_without_its_secrets(declare, caplog):
    options = (
        "options = {headers.bearer = 'Bearer abc123def456', password = 'hunt3r', pin = 9876,"
        " url = 'https://me:pw0rd@example.org', device = 'cpu'}"
    )
    cause = cause_of(declare(f"function = 'own.py:leak'\n{options}"))
    assert "KeyError" in cause and "cpu" in cause and "Traceback" not in cause
    assert "own.py" in caplog.text and "in log_in" in caplog.text
    for secret in ("abc123def456", "hunt3r", "9876", "pw0rd"):
        assert secret not in cause + caplog.text


def test_a_commands_traceback_is_logged(declare, caplog):
    assert "status 1" in cause_of(declare(program("x", "y")))
    assert "in log_in" in caplog.text


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("member", "words"),
    [
        (
            "function = 'own.py:hang'",
            [
                *COMMAND,
                *[
                    "enhance",
                    "a.wav",
                    "b.wav",
                    "--enhancer",
                    "own",
                    "--pipeline",
                    "own.toml",
                    "--workers",
                    "1",
                ],
            ],
        ),
        (
            program("hang"),
            [
                sys.executable,
                "-c",
                "import dsense, numpy; "
                "dsense.load(enhancer='own', pipeline='own.toml').enhance(numpy.ones(99), 16000)",
            ],
        ),
    ],
    ids=["function on a worker", "command in a script"],
)
def test_a_hanging_member_and_its_children_end_with_a_killed_run(tmp_path, declare, member, words):
    write(tmp_path / "a.wav", sentence(0))
    declare(member)
    calls = tmp_path / "calls"
    with subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.DEVNULL) as driver:
        wait_until(lambda: calls.exists() and calls.read_text().endswith("\n"))
        driver.kill()
    wait_until(lambda: all(is_gone(int(pid)) for pid in calls.read_text().split()), 20)
