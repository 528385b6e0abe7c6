"""A member or a recogniser is redone when a file that it depends on changes, and only then."""

import json
import shlex
import shutil
import sys

import numpy as np
import pytest
from helpers import read, sentence, write

import dsense
from dsense.fs.content import digest, file_digest
from dsense.metrics.recognisers import Program
from dsense.pipeline import Pipeline

FILES = {
    "main.py": "import json, numpy, dsense, helper\ndef f(x, rate):\n    from net import layers\n",
    "helper.py": "import main\nfrom bare.deep import value\n",
    "bare/deep.py": "this is not Python",
    "net/__init__.py": "from . import setup\n",
    "net/setup.py": "x = 1",
    "net/layers.py": "from .parts.conv import Conv\n",
    "net/parts/__init__.py": "",
    "net/parts/conv.py": "from ..shapes import *\n",
    "net/shapes.py": "x = 1",
    "weights.bin": "1",
    "checkpoint/sub/weights.bin": "1",
}
BYSTANDERS = {"unused.py": "", "net/unused.py": "", "checkpoint/__pycache__/a.pyc": ""}
OPTIONS = "options = {net = {files = ['weights.bin']}, from = 'checkpoint', here = '.', none = ''}"
WORDS = [
    "{input}",
    "{output}",
    "--weights=weights.bin",
    "checkpoint",
    ".",
    "-m",
    "./x.y",
    "z" * 300,
]


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def member_identity(folder, table):
    (folder / "own.toml").write_text(f"[enhancers.own]\n{table}")
    return Pipeline.load(folder / "own.toml").enhancers["own"].identity()


def command(*words):
    return f"command = {json.dumps(words)}"


IDENTITIES = {
    "file": lambda folder: member_identity(folder, f"function = 'main.py:f'\n{OPTIONS}"),
    "module": lambda folder: member_identity(folder, f"function = 'main:f'\n{OPTIONS}"),
    "script": lambda folder: member_identity(folder, command(sys.executable, "main.py", *WORDS)),
    "-m": lambda folder: member_identity(folder, command(sys.executable, "-m", "main", *WORDS)),
    "shebang": lambda folder: member_identity(folder, command("./run", *WORDS)),
    "recogniser": lambda _: Program.found(shlex.join([sys.executable, "main.py", *WORDS])).code,
}


@pytest.mark.parametrize("kind", IDENTITIES)
def test_every_file_in_use_changes_the_identity_and_no_other_does(tmp_path, monkeypatch, kind):
    folder, identity = tmp_path / "first", IDENTITIES[kind]
    lay_out(folder, FILES | {"run": "#!/usr/bin/env python3\nimport main\n"})
    (folder / "run").chmod(0o755)
    monkeypatch.chdir(folder)
    seen = [identity(folder)]
    lay_out(folder, BYSTANDERS)
    monkeypatch.chdir(folder := shutil.copytree(folder, tmp_path / "moved"))
    assert identity(folder) == seen[0]
    for name, text in FILES.items():
        (folder / name).write_text(text + "\n# edited")
        now = identity(folder)
        assert now not in seen, name
        seen.append(now)


def test_a_module_on_the_python_path_counts_unless_it_is_installed(tmp_path, monkeypatch):
    lay_out(tmp_path, {"main.py": "import ours, theirs", "lib/ours.py": "1"})
    lay_out(tmp_path, {"site-packages/theirs.py": "1"})
    monkeypatch.syspath_prepend(tmp_path / "lib")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    before = member_identity(tmp_path, "function = 'main.py:f'")
    lay_out(tmp_path, {"site-packages/theirs.py": "2"})
    assert member_identity(tmp_path, "function = 'main.py:f'") == before
    lay_out(tmp_path, {"lib/ours.py": "2"})
    assert member_identity(tmp_path, "function = 'main.py:f'") != before


@pytest.mark.parametrize(
    ("table", "released"),
    [
        ("function = 'one.py:f'\noptions = {mode = 'fast', n = 2}", "c0e7c4e64f5e7616"),
        ("function = 'package.one:f'", "edf1567e5d9c6fe6"),
        (command("./one.py", "{input}", "{output}", "--weights=weights.bin"), "36eb9057cdb81a82"),
    ],
)
def test_a_member_in_one_file_keeps_its_released_identity(tmp_path, table, released):
    code = "import json, numpy\n"
    files = {"one.py": code, "package/one.py": code, "package/__init__.py": "", "weights.bin": "1"}
    lay_out(tmp_path, files)
    (tmp_path / "one.py").chmod(0o755)
    assert member_identity(tmp_path, table) == {"recipe": released}


def test_a_recogniser_in_one_file_keeps_its_released_identity(tmp_path):
    (script := tmp_path / "asr").write_text("#!/usr/bin/env python3\nimport json\n")
    script.chmod(0o755)
    assert Program.found(f"{script} {{input}}").code == digest([file_digest(script), None])


@pytest.mark.slow
def test_outputs_are_made_again_after_a_change_to_an_import_or_to_weights(tmp_path, on):
    code = (
        "import tuning\n"
        "def f(x, rate, weights): return x * tuning.GAIN * float(open(weights).read())"
    )
    table = "[enhancers.own]\nfunction = 'own.py:f'\noptions.weights = 'weights.txt'"
    lay_out(
        tmp_path, {"own.py": code, "tuning.py": "GAIN = 1", "weights.txt": "1", "p.toml": table}
    )
    given = write(tmp_path / "in/a.wav", sentence(0) / 2, subtype="FLOAT")
    chosen = {"enhancer": "own", "pipeline": tmp_path / "p.toml", **on}
    for edit, done, gain in [
        ({}, 1, 1),
        ({"notes.py": "x = 1"}, 0, 1),
        ({"tuning.py": "GAIN = 0.9"}, 1, 0.9),
        ({"weights.txt": "0.8"}, 1, 0.72),
    ]:
        lay_out(tmp_path, edit)
        assert dsense.enhance(tmp_path / "in", tmp_path / "out", **chosen).done == done
        assert (
            dsense.extract(
                tmp_path / "in", tmp_path / "store", pipeline=tmp_path / "p.toml", **on
            ).done
            == done
        )
        np.testing.assert_allclose(read(tmp_path / "out/a.wav"), gain * read(given), atol=1e-5)


@pytest.mark.slow
def test_word_errors_are_counted_again_after_a_change_to_an_import(tmp_path, on):
    lay_out(tmp_path, {"asr.py": "import words\nprint(words.TEXT)", "words.py": "TEXT = 'a b'"})
    lay_out(tmp_path, {"list.csv": "id,noisy,text\na,in/a.wav,a b\n"})
    for folder in ("in", "out"):
        write(tmp_path / folder / "a.wav", sentence(0))
    asr = shlex.join([sys.executable, str(tmp_path / "asr.py"), "{input}"])
    chosen = {"input": tmp_path / "list.csv", "asr_command": asr, "out": tmp_path / "s", **on}
    assert dsense.score(tmp_path / "out", **chosen).systems["out"]["wer"] == 0
    lay_out(tmp_path, {"words.py": "TEXT = 'a'"})
    assert dsense.score(tmp_path / "out", **chosen).systems["out"]["wer"] == 0.5
