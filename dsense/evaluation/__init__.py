"""Scoring systems and comparing them."""
