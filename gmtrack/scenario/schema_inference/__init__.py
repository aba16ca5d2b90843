"""Inference of a draft scenario from a log, for `gmtrack init --from`."""

from gmtrack.scenario.schema_inference.writer import draft_scenario

__all__ = ["draft_scenario"]
