"""One file for each verb. A verb checks its input, runs jobs and returns an `Outcome`."""
