"""Language codes, and turning a text into the words that the word error rate counts."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable

from dsense.errors import DsenseError

ENGLISH = "en"
# Unicode's line-breaking classes say which scripts put no spaces between words. Tibetan is not
# among them, because it has a mark between syllables.
_UNSPACED = r"[\p{lb=ID}\p{lb=CJ}\p{lb=SA}\p{lb=AK}\p{lb=AS}\p{Han}\p{Tibetan}]"
# In CLDR's units. A dialect is this near to its standard language; a second language is further.
_DIALECT_DISTANCE = 15
_TELLING_WORDS, _LEAST_COMMON_SHARE = 20, 0.15  # about half of English text is common words


def language_of(named: Iterable[str], transcripts: Iterable[str], *, is_spoken: bool) -> str:
    """Return the usual code of the one language in `named`, or English if none is named.

    English is assumed only if the transcripts have its letters. If a recogniser will be told that
    the language `is_spoken`, they must have its common words too.

    >>> language_of(["cmn", "zho", "zh-TW"], [], is_spoken=True)
    'zh'
    """
    codes = set(map(_usual_code, set(named)))
    if len(codes) > 1 or not all(map(_is_code, codes)):
        raise DsenseError(
            f"The language must be one code, but it is {', '.join(sorted(codes)[:5])}. "
            f"Give --language, such as en, fr or zh."
        )
    if not codes:
        text = " ".join(itertools.islice(transcripts, 1_000))
        if not _has_english_letters(text) or (is_spoken and not _has_english_words(text)):
            raise DsenseError(
                "The transcripts may not be English. Give --language, such as en or fr."
            )
    return min(codes, default=ENGLISH)


def nearest_language(code: str, known: Iterable[str]) -> str | None:
    """Find a language among a model's `known` codes, which may be old or broader ones.

    >>> [nearest_language(code, ["en", "jw", "no"]) for code in ("jv", "nb", "ga")]
    ['jw', 'no', None]
    """
    from langcodes import closest_supported_match

    return closest_supported_match(code, list(known), _DIALECT_DISTANCE)


def words_of(text: str, language: str) -> list[str]:
    """Normalise a text and split it. In a script with no spaces, each character is a word.

    English gets Whisper's rules for numbers, contractions and spellings. Any other language loses
    only its case and punctuation.

    >>> words_of("我用(Linux)。", "zh")
    ['我', '用', 'linux']
    """
    import regex
    from whisper_normalizer.basic import remove_symbols

    text = regex.sub(r"\p{Cf}", "", text)  # invisible, such as soft hyphens and direction marks
    if language == ENGLISH:
        text = _english_rules()(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    else:
        text = _without_case(remove_symbols(text, preserve_marks=True), language)
    return regex.findall(rf"(?={_UNSPACED})\X|(?:(?!{_UNSPACED})\S)+", text)


def _usual_code(name: str) -> str:
    from langcodes import standardize_tag

    code = re.split("[-_]", name.strip().lower())[0]
    if code == "english":
        return ENGLISH
    return standardize_tag(code, macro=True).partition("-")[0] if _is_code(code) else code


def _is_code(name: str) -> bool:
    return bool(re.fullmatch("[a-z]{2,3}", name))


def _has_english_letters(text: str) -> bool:
    letters = list(filter(str.isalpha, text))
    return sum(map(str.isascii, letters)) >= 0.99 * len(letters)


def _has_english_words(text: str) -> bool:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    words = re.findall("[a-z]+", text.lower())
    n_common = sum(each in ENGLISH_STOP_WORDS for each in words)
    return len(words) < _TELLING_WORDS or n_common >= _LEAST_COMMON_SHARE * len(words)


def _without_case(text: str, language: str) -> str:
    if language in ("tr", "az"):  # Unicode's one exception to case folding, which Python lacks
        text = text.replace("I", "\N{LATIN SMALL LETTER DOTLESS I}").replace("İ", "i")
    return text.casefold()


@functools.cache
def _english_rules() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    return EnglishTextNormalizer()
