"""Folders that cannot be written in are refused before any work."""

import os
from pathlib import Path

import pytest
from helpers import causes, sentence, write

import dsense
from dsense.cluster.cluster import Cluster


@pytest.fixture
def protect(monkeypatch):
    """Permissions do not hold for root, so the system's answer is replaced."""
    protected, access = set(), os.access

    def answer(path, mode, **options):
        return not (mode & os.W_OK and Path(path) in protected) and access(path, mode, **options)

    def add(folder):
        folder.mkdir(parents=True, exist_ok=True)
        protected.add(folder)

    monkeypatch.setattr(os, "access", answer)
    return add


@pytest.mark.parametrize(
    "case",
    [
        *("enhance", "extract", "train", "score", "mix", "prior", "demo", "inspect", "run"),
        *("run model", "run enhanced", "run test.zarr"),
    ],
)
def test_each_verb_says_so_before_any_work(
    case, protect, pairs, store, small, tmp_path, monkeypatch
):
    out, (verb, _, part) = tmp_path / "out", case.partition(" ")
    calls = {
        "enhance": lambda: dsense.enhance(pairs, out),
        "extract": lambda: dsense.extract(pairs, out / "new", pipeline=small),
        "train": lambda: dsense.train(store, out),
        "score": lambda: dsense.score(pairs.parent, out=out),
        "mix": lambda: dsense.mix(pairs, pairs, out),
        "prior": lambda: dsense.prior(pairs, out / "prior.npz"),
        "demo": lambda: dsense.demo(out),
        "inspect": lambda: dsense.inspect(store, utterance="u00", plot=out / "a.png"),
        "run": lambda: dsense.run(small, out, train=pairs, test=pairs),
    }
    monkeypatch.setattr(Cluster, "run", lambda *_: pytest.fail("the work began"))
    protect(out / part)
    with pytest.raises(dsense.DsenseError, match=r"cannot write here \(Permission") as raised:
        calls[verb]()
    assert str(raised.value).startswith(f"{out / part}: ")


def test_a_read_only_subfolder_costs_only_the_files_that_are_due_in_it(protect, tmp_path, on):
    for name in ("shut/old", "shut/new", "open/new"):
        write(tmp_path / f"in/{name}.wav", sentence(0)[:4_000])
        if name == "shut/old":
            dsense.enhance(tmp_path / "in", tmp_path / "out", enhancer="mmse", **on)
    protect(tmp_path / "out/shut")
    outcome = dsense.enhance(tmp_path / "in", tmp_path / "out", enhancer="mmse", **on)
    assert (outcome.done, outcome.reused, list(causes(outcome))) == (1, 1, ["shut/new"])
    assert "cannot write here" in causes(outcome)["shut/new"]
