import pytest
from helpers import DEMO_SPEECH

from dsense.corpus.inputs import read_corpus
from dsense.report.terminal import result_lines

pytestmark = pytest.mark.slow


def test_the_stacker_beats_all_five_members(demo):
    assert not demo.failures
    noisy, *members, stacker, oracle = (line["sdr"] for line in demo.systems.values())
    assert len(members) == 5
    assert noisy + 2 < min(members) and max(members) + 1 < stacker < oracle


def test_it_tests_on_sentences_that_it_did_not_train_on(demo):
    train, test = (
        {each.columns["speech"] for each in read_corpus(demo.output / "data" / split).recordings}
        for split in ("train", "test")
    )
    assert test and not train & test


def test_it_ends_by_saying_what_it_is_and_where_to_listen(demo):
    *_, what, where = result_lines(demo, with_facts=False)
    assert "synthetic" in what and str(demo.output / "enhanced") in where


def test_the_bundled_speech_is_small():
    assert 0 < sum(path.stat().st_size for path in DEMO_SPEECH.glob("*/*")) < 3e6
