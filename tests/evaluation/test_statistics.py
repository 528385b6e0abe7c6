"""Means, intervals, groups and thresholds, on made-up scores."""

import re

import numpy as np
import pytest
from scipy import stats

from dsense.errors import DsenseError
from dsense.evaluation.excerpts import choose_recordings
from dsense.evaluation.findings import Findings, Requirement
from dsense.evaluation.scoreboard import Origin, Score, Scoreboard
from dsense.metrics import BUILT_IN_COLUMNS
from dsense.outcome import Outcome
from dsense.report import charts
from dsense.report.terminal import result_lines
from dsense.stats.groups import grouped
from dsense.stats.intervals import half_widths


def board_of(values, speakers=None):
    """`values` is by system, a dict for each recording."""
    scores = [Score(name, f"{n:04d}", x) for name in values for n, x in enumerate(values[name])]
    origins = {x.id: Origin(speakers[int(x.id)] if speakers else "", "") for x in scores}
    return Scoreboard(scores, list(values), origins, BUILT_IN_COLUMNS)


def sdrs(values):
    return [{"sdr": float(each)} for each in values]


@pytest.mark.parametrize("count", [4, 60, 3_000])
def test_with_no_speakers_the_interval_is_the_paired_t_tests(count):
    rng = np.random.default_rng(count)
    before = rng.normal(0, 10, count)
    after = before + rng.normal(1, 1, count)
    line = board_of({"noisy": sdrs(before), "a": sdrs(after)}).table()["a"]
    low, high = stats.ttest_rel(after, before).confidence_interval()
    assert line["sdr_gain"] == pytest.approx((low + high) / 2)
    assert line["sdr_gain_ci"] == pytest.approx((high - low) / 2, rel=0.06)


@pytest.mark.parametrize("n_speakers", [3, 20])
def test_intervals_cover_the_truth_where_each_speaker_has_an_effect(n_speakers):
    rng, units = np.random.default_rng(0), np.repeat(np.arange(n_speakers), 15)
    gains = rng.normal(size=(800, n_speakers))[:, units] + rng.normal(size=(800, len(units)))

    def coverage(units):
        return np.mean(np.abs(gains.mean(axis=1)) < half_widths(gains, np.ones(len(units)), units))

    assert 0.92 < coverage(units) < 0.98 and coverage(np.arange(len(units))) < 0.6


def test_speakers_are_resampled_where_there_are_two():
    values = {"noisy": sdrs([0] * 6), "a": sdrs([1, 1, 2, 2, 6, 6])}
    by_speaker, alone = board_of(values, "xxyyzz"), board_of(values, "xxxxxx")
    assert [each.resampled()[0] for each in (by_speaker, alone)] == ["speaker", "recording"]
    expected = stats.t.ppf(0.975, 2) * stats.sem([1, 2, 6])
    assert by_speaker.table()["a"]["sdr_gain_ci"] == pytest.approx(expected, rel=0.05)
    assert "sdr_gain_ci" not in board_of({"noisy": sdrs([0]), "a": sdrs([1])}).table()["a"]


def test_word_errors_are_summed_and_the_verdict_owns_up_to_more_of_them():
    def rows(sdr, *errors):
        pairs = zip(errors, (1, 9, 10), strict=True)
        return [{"sdr": sdr + n, "wer": n / words, "words": words} for n, words in pairs]

    board = board_of({"noisy": rows(0, 1, 0, 1), "a": rows(9, 0, 3, 2), "b": rows(5, 1, 1, 1)})
    findings = Findings(board, ["a", "b"], None, {})
    assert [line["wer"] for line in findings.table.values()] == pytest.approx([0.1, 0.25, 0.15])
    assert findings.table["a"]["wer_gain"] == pytest.approx(-0.15)
    assert findings.verdict.startswith("In SDR, a is 10.00 dB better than the input (95% interval")
    assert "4.67 dB better than the next best system, b" in findings.verdict
    assert "But it is worse than the input in word error rate, by 15.0 points" in findings.verdict


def test_a_tie_is_not_called_worse():
    board = board_of({"noisy": sdrs([1, 2]), "a": sdrs([2, 1])})
    assert "a is level with the input (95% interval -" in Findings(board, ["a"], None, {}).verdict


def test_a_value_that_one_system_lacks_counts_for_none():
    whole = [{"sdr": 1.0, "pesq": 1.0}, {"sdr": 3.0, "pesq": 4.0}]
    lines = board_of({"noisy": whole, "a": [{"sdr": 1.0}, whole[1]]}).table()
    assert lines["noisy"] == lines["a"]
    assert [lines["a"][x] for x in ("sdr", "pesq", "pesq_files", "files")] == [2, 4, 1, 2]


def test_groups_as_people_type_them():
    def labels(cells, **options):
        groups = grouped(cells, **{"may_be_scale": True, **options})
        assert sorted(np.concatenate([each.indices for each in groups])) == list(range(len(cells)))
        return {each.label: len(each.indices) for each in groups}

    assert labels(["Rain", "", "rain", "dog"]) == {"dog": 1, "Rain": 2, "(blank)": 1}
    typed = ["10", "-5", "2,5", "2.50", "inf", "", "10.0"]
    assert list(labels(typed)) == ["-5", "2.5", "10", "inf", "(blank)"]
    assert labels(["1_12", "11_2"]) == {"11_2": 1, "1_12": 1}
    ranges = labels(list(map(str, range(80))))
    assert list(ranges)[:2] == ["0 to 9", "10 to 19"] and set(ranges.values()) == {10}
    assert len(labels(list(map(str, range(80))), may_be_scale=False)) == 80


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("sdr", True),
        ("SDR_gain = 3.5", False),
        ("sdr=9", True),
        ("wer", False),
        ("wer_gain=-2%", True),
        ("wer=20%", True),
        ("wer=0.15", False),
        ("pesq", False),
    ],
)
def test_a_requirement_is_at_least_so_good(text, passes):
    line = {"sdr": 9, "sdr_gain": 3, "wer": 0.18, "wer_gain": -0.01}
    assert (Requirement.parse(text).failure("a", line) is None) == passes


@pytest.mark.parametrize("text", ["wer=20", "sdr=", "sdr=nan", "sdr>3", "loudness"])
def test_a_requirement_that_could_be_misread_is_refused(text):
    with pytest.raises(DsenseError, match="--require"):
        Requirement.parse(text)


def test_only_a_loss_that_could_be_heard_counts_as_worse():
    before, after = [100, 10, 10, 100, 10, 31], [45, 9.95, 2, 25, 12, 29]
    board = board_of({"noisy": sdrs(before), "a": sdrs(after)})
    assert board.worsened("sdr", "a") == [("0002", 10, 2), ("0003", 100, 25), ("0005", 31, 29)]
    assert board.table(np.arange(3))["a"]["sdr_worse"] == 1
    assert not Findings(board_of({"a": sdrs(after)}), ["a"], None, {}).worse


def test_the_worst_clips_are_poor_outputs_and_not_clean_inputs():
    pairs = {"clean": (3.4, 3.38), "babble": (1.1, 1.7), "harmed": (3.2, 2.6)}
    kinds = ["clean", "clean", "babble", "babble", "harmed", *["usual"] * 6]
    sides = zip(*(pairs.get(each, (2.0, 2.9)) for each in kinds), strict=True)
    scores = [[{"dnsmos": x} for x in side] for side in sides]
    findings = Findings(board_of({"noisy": scores[0], "a": scores[1]}), ["a"], None, {})
    chosen = [(kinds[int(id)], why) for id, why in choose_recordings(findings, 5).items()]
    assert chosen == [("harmed", "worse"), *[("babble", "worst"), ("usual", "typical")] * 2]
    assert len(choose_recordings(findings, 40)) == len(kinds)


@pytest.mark.parametrize(
    ("sdr", "rival", "opening"),
    [
        (9, 7, "But it is worse"),
        (1, 3, "It is also worse"),
        (7, 9, "It is worse"),
        (3, 1, "It is worse"),
    ],
)
def test_but_follows_only_good_news(sdr, rival, opening):
    def rows(sdr, stoi, pesq):
        return [{"sdr": sdr + n, "stoi": stoi, "pesq": pesq} for n in range(3)]

    board = board_of({"noisy": rows(5, 0.9, 3), "a": rows(sdr, 0.8, 2), "b": rows(rival, 1, 4)})
    verdict = Findings(board, ["a"], ["b"], {}).verdict
    assert f". {opening} than the input in STOI, by 0.100" in verdict and "in PESQ, by 1" in verdict
    assert verdict.count("But") == opening.count("But")


def test_more_word_errors_show_as_a_rise_and_plots_hold_their_intervals(monkeypatch):
    rates = {"noisy": [0.1] * 4, "a": [0.2, 0.2, 0.0, 0.184]}
    board = board_of({name: [{"wer": x} for x in own] for name, own in rates.items()})
    findings = Findings(board, ["a"], None, {"snr": "1122", "kind": "xxyy"})
    lines = result_lines(Outcome(message="", systems=findings.table), with_facts=False)
    assert any(re.match(r"a +\+4.6 ±", line) for line in lines)
    cause = Requirement.parse("wer").failure("a", findings.table["a"]).cause
    assert "4.6 points worse than the input" in cause
    monkeypatch.setattr(charts, "image_bytes", lambda figure: figure.axes[0])
    width = 100 * findings.groups["snr"][1][1]["a"]["wer_gain_ci"]
    [curves], [dots] = (charts.by_group(findings, *each) for each in findings.groups.items())
    assert curves.png.lines[-1].get_ydata() == pytest.approx([10, -0.8])
    for low, high in curves.png.get_ylim(), dots.png.get_xlim():
        assert low < -0.8 - width < -100 and -0.8 + width < high
