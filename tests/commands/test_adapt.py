"""Adapting to noisy audio alone, on real workers."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soxr
from helpers import RATE, causes, sentence, snr_db, with_noise, write

import dsense
from dsense.training.data import CheckpointFile

FAST = "[enhancers.logmmse]\n[enhancers.quick-mmse]\nmethod = 'mmse'\nsmoothing = 0.8\n"
OWN = "[enhancers.own]\nfunction = 'members.py:wiener'\n"
FUSION = "[stacker]\nmethod = 'fusion'\nreplicas = 2\n"
HARMFUL = "steps = 2\nlearning_rate = 0.1\n"


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch, torch):
    """The folder has no weights, so any use of a network would be an error."""
    monkeypatch.setenv("DSENSE_MODELS", str(tmp_path / "no-weights"))


@pytest.fixture
def one_generation(monkeypatch):
    monkeypatch.setattr("dsense.training.adaptation.adapter._FEWEST_SECONDS", 1e9)


def pipeline(folder, text):
    shutil.copy(Path(__file__).parents[1] / "members.py", folder)
    (folder / "mine.toml").write_text(text)
    return folder / "mine.toml"


def corpus(folder, make, rate=RATE, count=22):
    for number in range(count):
        write(folder / f"{number}.wav", soxr.resample(make(number), RATE, rate) / 3, rate, "FLOAT")
    return folder


def hissing(number):
    return with_noise(sentence(number), number % 4 * 4, number)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    return corpus(tmp_path_factory.mktemp("noisy"), hissing)


@pytest.mark.slow
def test_it_resumes_and_beats_its_member_on_other_recordings(
    tmp_path, one_generation, monkeypatch, on
):
    calls = corpus(tmp_path / "calls", hissing, 8_000, 26)
    (calls / "broken.wav").write_text("not audio")
    chosen, save, saved = (
        pipeline(tmp_path, OWN + FUSION + "start_from = 'fast'\nsteps = 18"),
        CheckpointFile.save,
        [],
    )

    def save_and_stop_once(self, arrays):
        save(self, arrays)
        saved.append(str(arrays.get("current:schedule")))
        if len(saved) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(CheckpointFile, "save", save_and_stop_once)
    with pytest.raises(KeyboardInterrupt):
        dsense.adapt(calls, tmp_path / "model", pipeline=chosen, **on)
    outcome = dsense.adapt(calls, tmp_path / "model", pipeline=chosen, **on)
    assert sum('"step": 16' in each for each in saved) == 1 and outcome.facts["steps"] == 18
    assert outcome.message.startswith("Gained ") and list(causes(outcome)) == ["broken"]
    assert sorted(x.suffix for x in outcome.output.iterdir()) == ["", ".json", ".npz"]

    clean, heard = (soxr.resample(each, RATE, 8_000) for each in (sentence(61), hissing(61)))
    adapted = dsense.load(outcome.output, pipeline=chosen).enhance(heard, 8_000)
    member = dsense.load(enhancer="own", pipeline=chosen).enhance(heard, 8_000)
    assert snr_db(clean, adapted) > snr_db(clean, member) + 1
    again = dsense.adapt(calls, tmp_path / "model", pipeline=chosen, **on)
    assert (again.done, again.reused) == (0, 26) and again.message.startswith("Gained ")


@pytest.mark.slow
def test_with_no_gain_it_says_so_first_and_keeps_the_starting_model(
    tmp_path, noisy, one_generation, on
):
    chosen = pipeline(tmp_path, FAST + FUSION + HARMFUL)
    outcome = dsense.adapt(noisy, tmp_path / "model", pipeline=chosen, **on)
    assert outcome.message.startswith("Nothing was gained, so the starting model is kept.")
    ours, theirs = (dsense.load(x).enhance(hissing(50), RATE) for x in (outcome.output, "fast"))
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.slow
def test_with_no_time_and_no_starting_model_it_keeps_the_best_member(tmp_path, on):
    """The corpus has only noise, so the speech is all the user's."""
    noise = corpus(tmp_path / "noise", lambda x: hissing(x) - sentence(x))
    members = OWN + "[enhancers.nothing]\nfunction = 'members.py:scaled'\n"
    tiny = "start_from = ''\nlearning_rate = 1e-6\nwidth = 8\nmemory = 4\nblocks = 1"
    chosen, speech = pipeline(tmp_path, members + FUSION + tiny), tmp_path / "speech"
    corpus(speech, sentence, count=11)
    outcome = dsense.adapt(
        noise, tmp_path / "model", pipeline=chosen, speech=speech, minutes=0.01, **on
    )
    assert outcome.facts["steps"] == 16 and "more --minutes" in outcome.notes[-1]
    assert outcome.message.startswith("Nothing was gained, so the member own alone is kept.")
    kept = dsense.load(outcome.output, pipeline=chosen).enhance(hissing(50), RATE)
    member = dsense.load(enhancer="own", pipeline=chosen).enhance(hissing(50), RATE)
    assert snr_db(member, kept) > 30


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "count", "message"),
    [
        (hissing, 5, r"too little audio.*at least 60 s"),
        (lambda x: 0 * sentence(x), 22, "It has 0 s that is not silent"),
        (lambda x: hissing(x) - sentence(x), 22, "no speech"),
        (sentence, 22, "no noise"),
    ],
)
def test_a_corpus_with_nothing_to_learn_from_is_refused(tmp_path, make, count, message, on):
    with pytest.raises(dsense.DsenseError, match=message):
        dsense.adapt(corpus(tmp_path / "in", make, count=count), tmp_path / "model", **on)
    assert not (tmp_path / "model" / "model.json").exists()


def test_a_pipeline_needs_no_stacker(tmp_path, on):
    few, chosen = corpus(tmp_path / "in", hissing, count=1), pipeline(tmp_path, FAST)
    with pytest.raises(dsense.DsenseError, match="too little audio"):
        dsense.adapt(few, tmp_path / "model", pipeline=chosen, **on)


def test_what_cannot_be_adapted_is_refused_before_any_work(tmp_path, noisy, on):
    folder = pipeline(tmp_path, "[enhancers.theirs]\nfolder = 'made'\n" + FUSION)
    for options, message in [
        ({"pipeline": folder}, "theirs is a folder.*new mixtures"),
        ({"pipeline": "ensemble-2013"}, "trains only the fusion"),
        ({"minutes": 0}, "more than 0"),
        ({"minutes": float("nan")}, "more than 0"),
    ]:
        with pytest.raises(dsense.DsenseError, match=message):
            dsense.adapt(noisy, tmp_path / "model", **options, **on)
    with pytest.raises(dsense.DsenseError, match="exists and is not a model"):
        dsense.adapt(noisy, noisy, **on)
    assert not (tmp_path / "model").exists()
