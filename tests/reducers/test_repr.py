"""A reducer's repr shows its order and the parameters that differ from their defaults."""

import numpy as np
import pytest

from gmtrack.reducers import CTD, GMRC, PruneMerge, West
from gmtrack.reducers.base import create_fixed_order


@pytest.mark.parametrize(
    ("reducer", "expected"),
    [
        (CTD(8), "CTD(order=8)"),
        (CTD(8, "CS", 0.1), "CTD(order=8, cost='cs', reg=0.1)"),
        (CTD(8, tolerance=1e-4), "CTD(order=8, tolerance=0.0001)"),
        (CTD(8, "w2", tolerance=0.015), "CTD(order=8, cost='w2', tolerance=0.015)"),
        (CTD(8, start=West(8), seed=3).with_order(4), "CTD(order=4, start=West(order=4), seed=3)"),
        (GMRC(3, max_iterations=0), "GMRC(order=3, max_iterations=0)"),
        (PruneMerge(3, merge_threshold=4), "PruneMerge(order=3, merge_threshold=4.0)"),
        (create_fixed_order(lambda order: lambda mixture: mixture, 3), "<lambda>(order=3)"),
    ],
)
def test_repr_shows_non_default_parameters(reducer, expected):
    assert repr(reducer) == expected


def test_subclass_repr_shows_its_attributes_and_omits_inherited_defaults():
    class ScaledCTD(CTD):
        def __init__(self, scales, order=4, offset=0, **options):
            super().__init__(order, **options)
            self.scales = np.array(scales)
            self.offset = offset

    assert repr(ScaledCTD([1, 2], cost="cs")) == "ScaledCTD(order=4, cost='cs', scales=array([1, 2]))"
