import pickle
import random
import sqlite3

import pytest

from dsense.corpus.conditions import Condition, ConditionError

ROW = {
    "snr_db": "7.5",
    "Bandwidth Hz": "8000",
    "loudness-lufs": "-inf",
    "seconds": " 3,25 ",
    "gain": "\N{MINUS SIGN}4",
    "language": "en",
    "speaker": "007",
    "post": "1234567890123456789",
    "text": "it's in and or (not)",
    "index": "12",
    "in use": "TRUE",
    "größe (m)": "2",
    "day": "2024-03-01",
    "empty": "",
    "absent": "N/A",
}


@pytest.mark.parametrize(
    ("true", "false"),
    [
        ("snr_db > 5 and bandwidth_hz > 7000", "snr_db > 5 and bandwidth_hz > 9000"),
        ("snr_db>9 OR seconds<=3.25", "snr_db>9 Or seconds<3.25"),
        ("(snr_db > 5) & (index > 1) && gain < 0", "snr_db > 9 | index > 99 || !(gain < 0)"),
        ("index = 12 or snr_db > 9 and gain > 0", "(index = 12 or snr_db > 9) and gain > 0"),
        ("NOT snr_db > 9", "not not snr_db > 9"),
        ("index == 12.0", "index <> 12"),
        ("index ≥ 12", "index ≠ 12"),
        ("2 < seconds < 30", "2 < seconds < 3"),
        ("30 > seconds >= .5", "1e1 < seconds"),
        ("gain>-5", "gain > \N{MINUS SIGN}3"),
        ("SNR dB > 5 and snr-db < 8", "Bandwidth-HZ < 7000"),
        ('"snr db" > 5', '"snr db" > 9'),
        ("`Größe (m)` = 2 and `in use` = true", "`in use` = False"),
        ("loudness_lufs = -inf and snr_db < Inf", "loudness_lufs > -70"),
        ("language = 'en'", 'language = "EN"'),
        ("language = \u201cen\u201d", "language != \u2018en\u2019"),
        ("text = 'it''s in and or (not)'", 'text != "it\'s in and or (not)"'),
        ("language IN ('de', 'en')", "language not in ['de', 'en',]"),
        ("language in ('en')", "language in ('english')"),
        ("index in (1,12)", "index in (1, 2)"),
        ("speaker = 007 and speaker = 7 and speaker = '007'", "speaker = '7'"),
        ("post = 1234567890123456789", "post = 1234567890123456788"),
        ("index > '5'", "index < '5'"),
        ("day >= '2024-01-01'", "day < '2024-01-01'"),
        ("index > snr_db and language != text", "index = snr_db"),
        ("snr_db > 5\n  and index > 5\n", "\tsnr_db > 9"),
        ("empty = '' and empty != 'en' and lacking = ''", "empty != ''"),
        ("empty > 5 or index = 12", "empty > 5 or empty <= 5 or not empty > 5"),
        ("absent = 'N/A'", "absent != 5 or absent not in (5) or lacking < 5 or empty < 'a'"),
    ],
)
def test_conditions_as_users_type_them(true, false):
    assert Condition.parse(true).holds(ROW) is True
    assert Condition.parse(false).holds(ROW) is False


def test_random_conditions_select_what_sqlite_selects():
    rng = random.Random(0)

    def condition(depth):
        if not depth:
            relation = rng.choice(["<", "<=", ">", ">=", "=", "<>", "in", "not in"])
            other = "(-1, 2)" if "in" in relation else rng.choice(["-1", "0.5", "2"])
            return f"{rng.choice('abc')} {relation} {other}"
        form = rng.choice(["{} and {}", "{} or {}", "not {}", "({})", "not ({} or {})"])
        return form.format(condition(depth - 1), condition(rng.randrange(depth)))

    rows = [[rng.choice([None, -1, 0.5, 2, 10]) for _ in "abc"] for _ in range(40)]
    cells = [{k: "" if x is None else str(x) for k, x in zip("abc", r, strict=True)} for r in rows]
    database = sqlite3.connect(":memory:")
    database.execute("create table t (a, b, c)")
    database.executemany("insert into t values (?, ?, ?)", rows)
    for text in (condition(4) for _ in range(200)):
        expected = [x for (x,) in database.execute(f"select rowid - 1 from t where {text}")]
        parsed = Condition.parse(text)
        assert [n for n, row in enumerate(cells) if parsed.holds(row)] == expected, text
    database.close()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" ", "a part is missing"),
        ("snr_db >", "a part is missing"),
        ("snr_db > 5 and < 9", "a part is missing"),
        ("snr_db => 5", "a part is missing"),
        ("snr_db", "must compare a column"),
        ("1 < 2", "must compare a column"),
        ("language = 'en' or 'de'", "must compare a column"),
        ("(snr_db > 5", "parentheses do not match"),
        ("language = 'en", "never closed"),
        ("snr_db > 5,5", "7000 or 0.5"),
        ("snr_db * 2 > 5", "'*' is not supported"),
        ("snr_db between 1 and 5", "'between' is not supported"),
        ("snr_db = NULL", "compare with ''"),
        ("language in (en, de)", "quoted text"),
        ("language in ()", "a list must hold"),
        ("language in ('en', 5)", "a list must hold"),
        ("len(text) > 5", "only columns, numbers and quoted text"),
        ("(" * 5000 + "a > 1" + ")" * 5000, "levels deep"),
        ("not " * 60 + "a > 1", "levels deep"),
        ("not " * 20_000 + "a > 1", "levels deep"),
        ("a > 1 or " * 20_000 + "a > 1", "longer than 100,000"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(ConditionError) as caught:
        Condition.parse(text)
    assert cause in str(caught.value) and len(str(caught.value)) < 500


def test_code_is_not_run(tmp_path):
    with pytest.raises(ConditionError):
        Condition.parse(f"open('{tmp_path}/made', 'w') != 1")
    assert not list(tmp_path.iterdir())


def test_long_lists_and_chains_are_read():
    ids = Condition.parse(f"index in ({', '.join(map(str, range(10_000)))})")
    assert ids.holds(ROW) and not ids.holds({"index": "10000"})
    assert Condition.parse(" or ".join(f"index = {n}" for n in range(2_000))).holds(ROW)


def test_an_unknown_column_gets_a_suggestion():
    condition = Condition.parse("Bandwith_Hz > 1 and 1 < snr_db < 9 or snr_db in (3)")
    assert condition.columns == ("bandwith_hz", "snr_db")
    with pytest.raises(ConditionError, match=r"'bandwith_hz'\. Did you mean 'bandwidth_hz'"):
        condition.check_columns(ROW)
    with pytest.raises(ConditionError, match="put text in quotation marks"):
        Condition.parse("language = en").check_columns(ROW)
    Condition.parse("bandwidth_hz > 1").check_columns(ROW)


@pytest.mark.parametrize("text", ["language > 5", "language in (1, 2)", "index < language"])
def test_text_is_not_compared_with_a_number(text):
    with pytest.raises(ConditionError, match=r"'language' is compared with a number.*'en'"):
        Condition.parse(text).holds(ROW)


@pytest.mark.parametrize(("hz", "db"), [("8,000", "7.5"), ("22.050", "7,5")])
def test_a_thousands_separator_is_not_taken_for_a_decimal_mark(hz, db):
    condition = Condition.parse("hz < 7000")
    with pytest.raises(ConditionError, match="without thousands separators"):
        condition.holds({"hz": hz, "db": db})
    assert condition.holds({"hz": "3,445", "db": "7,5"})
    assert condition.holds({"hz": "3.445", "channels": "1,2"})


def test_a_condition_and_its_error_travel_to_and_from_a_worker():
    condition = pickle.loads(pickle.dumps(Condition.parse("not index in (1) and snr_db > 5")))
    assert condition.holds(ROW)
    assert str(pickle.loads(pickle.dumps(ConditionError("why")))) == "--where: why"
