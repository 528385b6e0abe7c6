"""Metrics, and the statistics that compare systems by them."""
