"""The multi-target parts of a scenario, whose file has a [targets] table instead of [prior]."""
