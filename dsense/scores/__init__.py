"""Metrics, and the statistics that compare systems by them."""

from dsense.scores.base import Column, Metric
from dsense.scores.dnsmos import Dnsmos
from dsense.scores.pesq import Pesq
from dsense.scores.ratios import Ratios
from dsense.scores.stoi import Stoi
from dsense.scores.word_errors import WordErrors

__all__ = ["COLUMNS", "METRICS", "Column", "Metric"]

METRICS: list[type[Metric]] = [
    Ratios,
    Stoi,
    Pesq,
    WordErrors,
    Dnsmos,
]
"""In the order of the tables. The first column that was measured gives the verdict."""

COLUMNS: dict[str, Column] = {k: x for each in METRICS for k, x in each.columns.items()}
