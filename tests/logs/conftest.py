import numpy as np
import pytest

from gmtrack.logs import read_log


@pytest.fixture
def read_content(tmp_path):
    """Return a function that reads text or bytes as a log, by default of one sensor in columns x and y."""

    def read_content(content, **settings):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(path, **{"sensors": {"gps": ["x", "y"]}} | settings)

    return read_content


@pytest.fixture
def list_rows():
    """Return a function that converts a log to lists that compare with ==, with None for NaN."""

    def to_list(z):
        return None if z is None else np.where(np.isnan(z), None, z).tolist()

    return lambda log: [(time, name, to_list(getattr(z, "z", z))) for time, name, z in log]
