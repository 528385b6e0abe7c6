"""Fitting a stacker to stored examples, and validating it."""
