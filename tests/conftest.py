import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(20270102)


@pytest.fixture
def data_dir():
    if not os.environ.get("GMTRACK_DATA"):
        pytest.skip("set GMTRACK_DATA to the folder of public logs")
    return Path(os.environ["GMTRACK_DATA"])
