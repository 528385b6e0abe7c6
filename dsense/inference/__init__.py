"""The runner: samples in, samples and masks out."""
