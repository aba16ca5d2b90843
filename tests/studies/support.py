"""Small studies, and their comparison apart from timings."""

import pandas as pd

import gmtrack as gt
from gmtrack.studies.store import TABLES


def load_short_scenario(bundled_name="glint", steps=6, **values):
    """Return a bundled scenario with this many `steps`, and with `values` by dotted key."""
    return gt.load_scenario(bundled_name).with_values({"simulation.steps": steps} | values)


def drop_timings(table):
    rows = table[table.metric != "microseconds"] if "metric" in table else table
    return rows.drop(columns=table.filter(like="microseconds"))


def assert_studies_equal(actual, expected):
    """Assert that all tables are equal bit for bit, apart from timings."""
    for name in TABLES:
        tables = (drop_timings(getattr(study, name)) for study in (actual, expected))
        pd.testing.assert_frame_equal(*tables, check_exact=True)
