"""The registry of metrics, and choosing from it by name.

Another package adds a `Metric` through the entry-point group `dsense.metrics`.
"""

import re
from collections.abc import Sequence
from contextlib import suppress

from dsense.errors import DsenseError
from dsense.metrics.base import Column, Metric
from dsense.metrics.dnsmos import Dnsmos
from dsense.metrics.pesq import Pesq
from dsense.metrics.ratios import Ratios
from dsense.metrics.stoi import Stoi
from dsense.metrics.word_errors import WordErrors
from dsense.plugins import Registry
from dsense.settings import unknown

__all__ = ["BUILT_IN_COLUMNS", "METRICS", "Column", "Metric", "choose_metrics", "find_column"]

METRICS: Registry[Metric] = Registry(
    "dsense.metrics",
    Metric,
    {
        "sdr": Ratios,
        "stoi": Stoi,
        "pesq": Pesq,
        "wer": WordErrors,
        "dnsmos": Dnsmos,
    },
)
"""In the order of the tables. The verdict is about the first column that was measured."""

BUILT_IN_COLUMNS = {k: x for kind in METRICS.built_in.values() for k, x in kind.columns.items()}

_ALL = "all"
_NEED_NOISE = ("sir", "sar", "si_sir", "si_sar")
# The tables use these keys for other things.
_RESERVED = re.compile("all|system|id|missing|worse_in|adds|files|.*_(gain|gain_ci|files|worse)")


def find_column(name: str) -> tuple[type[Metric], str]:
    """Return the metric and the column key that a user means by `name`.

    `name` is a column key, or the registered name of a metric, which means its first column.
    Plug-ins are imported only if no built-in metric has that column.

    >>> find_column("SI-SDR")
    (<class 'dsense.metrics.ratios.Ratios'>, 'si_sdr')
    """
    key = _as_key(name)
    for kind in METRICS.built_in.values():
        if key in kind.columns:
            return kind, key
    plug_ins = {_as_key(each): each for each in METRICS if each not in METRICS.built_in}
    if key in plug_ins:
        kind = _plug_in(plug_ins[key])
        return kind, key if key in kind.columns else next(iter(kind.columns))
    for each in plug_ins.values():
        with suppress(DsenseError):  # nobody asked for this one, so it may be broken
            if key in (kind := _plug_in(each)).columns:
                return kind, key
    if key in _NEED_NOISE:
        raise DsenseError(
            f"{key.upper()} needs a reference for the noise, and dsense scores against the clean "
            f"speech alone. Use sdr, which counts both the noise that is left and the artefacts."
        )
    raise DsenseError(unknown("metric", key, [*BUILT_IN_COLUMNS, *plug_ins, _ALL]))


def choose_metrics(
    names: Sequence[str], required: Sequence[str], wer: WordErrors | None, *, has_clean: bool
) -> list[Metric]:
    """Return the metrics to measure, or raise `DsenseError` if one of them cannot be measured.

    `names` come from --metric, where "all" means every built-in metric that can be measured.
    `required` has the columns of --require. `wer` is given if the user chose a recogniser.
    """
    wanted = [_as_key(name) for each in names for name in each.split(",")]
    if has_clean:
        wanted += ["sdr"] if wanted else ["sdr", "stoi"]
    elif not (wanted or wer):
        wanted = ["dnsmos"]
    named = dict(find_column(name) for name in (*wanted, *required) if name != _ALL)
    metrics: list[Metric] = []
    for kind in dict.fromkeys([*METRICS.built_in.values(), *named]):
        is_possible = has_clean or not kind.needs_clean
        if kind in named and not is_possible:
            raise DsenseError(f"{named[kind]} needs the clean speech. Give it with --reference.")
        if kind is WordErrors:
            if kind in named and not wer:
                raise DsenseError("wer needs a recogniser. Give one with --asr or --asr-command.")
            metrics += [wer] if wer else []
        elif kind in named or (_ALL in wanted and is_possible):
            metrics.append(kind.parse({}, kind.__name__))
    keys = [key for metric in metrics for key in metric.columns]
    if shared := [key for key in keys if keys.count(key) > 1]:
        raise DsenseError(f"Two metrics have the column {shared[0]}. Choose only one of them.")
    for metric in metrics:
        metric.check()
    return metrics


def _as_key(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _plug_in(name: str) -> type[Metric]:
    kind = METRICS[name]
    if not (hasattr(kind, "version") and getattr(kind, "columns", {})):
        raise DsenseError(f"The plug-in {name} must define version and columns.")
    for key in kind.columns:
        if key in BUILT_IN_COLUMNS or _RESERVED.fullmatch(key) or key != _as_key(key):
            raise DsenseError(
                f"The plug-in {name} cannot have a column named {key!r}. Choose a name that "
                f"dsense does not use itself, in lower case with underscores."
            )
    return kind
