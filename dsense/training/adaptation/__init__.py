"""Learning from noisy audio alone, after RemixIT (Tzinis et al. 2022).

A teacher splits a sample of the corpus into speech and noise. These are mixed anew, which gives
pairs for the fusion to train on.
"""
