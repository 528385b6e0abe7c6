"""Metrics, and the statistics that compare systems by them."""

from dsense.metrics.base import Column, Metric
from dsense.metrics.dnsmos import Dnsmos
from dsense.metrics.pesq import Pesq
from dsense.metrics.ratios import Ratios
from dsense.metrics.stoi import Stoi
from dsense.metrics.word_errors import WordErrors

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
