import pytest
from helpers import hold_out_by


@pytest.mark.parametrize(
    ("columns", "unit"),
    [
        (lambda group: {"speaker": group, "speech": "one"}, "speakers"),
        (lambda group: {"speaker": "only", "speech": group}, "clean recordings"),
    ],
)
def test_whole_groups_are_held_out(columns, unit):
    lines = [columns(f"g{n % 10}") for n in range(50)]
    held = hold_out_by(lines)
    assert held.counts == {unit: 2}
    assert sum(held.is_held) == 10 and held.is_held == held.is_held[:10] * 5


@pytest.mark.parametrize(
    ("column", "unit"), [("noise", "noise recordings"), ("noise_type", "noise types")]
)
def test_training_hears_neither_a_held_out_speaker_nor_a_held_out_noise(column, unit):
    grid = [{"speaker": f"s{a}", column: f"n{b}"} for a in range(20) for b in range(10)]
    held = hold_out_by(grid)
    assert held.counts == {"speakers": 2, unit: 1}
    fitted = [each for each, is_held in zip(grid, held.is_held, strict=True) if not is_held]
    assert [len({each[name] for each in fitted}) for name in ("speaker", column)] == [18, 9]


@pytest.mark.parametrize("sizes", [(995, 5), (5, 995), (500, 500)])
def test_a_speaker_who_is_much_of_the_corpus_is_trained_on(sizes):
    speakers = ["a"] * sizes[0] + ["b"] * sizes[1]
    columns = [{"speaker": name, "speech": f"{n // 2}"} for n, name in enumerate(speakers)]
    assert 0 < sum(hold_out_by(columns).is_held) < 350


def test_a_few_noises_are_all_trained_on():
    grid = [{"speaker": f"s{a}", "noise_type": f"n{b}"} for a in range(10) for b in range(4)]
    assert hold_out_by(grid).counts == {"speakers": 2}


def test_a_held_out_column_overrides_the_choice():
    lines = [{"speaker": f"s{n % 5}", "held_out": "Yes" if n % 5 < 3 else ""} for n in range(20)]
    held = hold_out_by(lines)
    assert held.is_held == [n % 5 < 3 for n in range(20)]
    assert held.counts == {"speakers": 3}
