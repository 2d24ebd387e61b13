"""The lock file: what was decided once, so that a push to a model or a newer inferstack restarts nothing."""
