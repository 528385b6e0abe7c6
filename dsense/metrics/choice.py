"""Which metrics a command measures."""

from collections.abc import Sequence

from dsense.errors import DsenseError
from dsense.metrics import COLUMNS, METRICS, Metric
from dsense.metrics.recognisers import HuggingFace, Program
from dsense.metrics.word_errors import WordErrors
from dsense.settings import unknown

_ALL = "all"


def word_errors(asr: str | None, asr_command: str | None, language: str) -> WordErrors | None:
    if asr and asr_command:
        raise DsenseError("Give --asr or --asr-command, not both.")
    if asr:
        return WordErrors(recogniser=HuggingFace.found(asr), language=language)
    if asr_command:
        return WordErrors(recogniser=Program.found(asr_command), language=language)
    return None


def chosen_metrics(
    names: Sequence[str], required: Sequence[str], words: WordErrors | None, *, has_clean: bool
) -> list[Metric]:
    """Those with a column in `names` or `required`. Refuses any that cannot be measured."""
    wanted = {name.strip().lower().replace("-", "_") for each in names for name in each.split(",")}
    if strangers := sorted(wanted - {*COLUMNS, _ALL}):
        raise DsenseError(unknown("metric", strangers[0], [*COLUMNS, _ALL]))
    if has_clean:
        wanted = wanted | {"sdr"} if wanted else {"sdr", "stoi"}
    elif not (wanted or words):
        wanted = {"dnsmos"}
    metrics: list[Metric] = []
    for kind in METRICS:
        is_named, can_be = (
            kind.columns.keys() & {*wanted, *required},
            has_clean or not kind.needs_clean,
        )
        if is_named and not can_be:
            raise DsenseError(f"{min(is_named)} needs the clean speech. Give it with --reference.")
        if kind is WordErrors:
            if is_named and not words:
                raise DsenseError("wer needs a recogniser. Give one with --asr or --asr-command.")
            metrics += [words] if words else []
        elif is_named or (_ALL in wanted and can_be):
            metrics.append(kind())
    for metric in metrics:
        metric.check()
    return metrics
