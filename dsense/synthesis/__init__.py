"""Turning a stacker's mask back into speech."""
