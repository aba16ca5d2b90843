"""Named fields inside float64 arrays. Python packs a record, and a kernel reads it with `memory.view_record`.

A record is stored as plain float64 words, so it can be concatenated with matrices, and passed through a
function pointer whose signature does not depend on the record's type.
"""

from typing import Any

import numpy as np

from gmtrack._utils.arrays import Floats

type Record = Any
"""Inside a kernel, a record whose fields are attributes."""


def define_record(**field_types: Any) -> np.dtype[np.void]:
    """Return a structured dtype. Each of `field_types` is `int`, `float` or another record's dtype."""
    word_types = {int: np.int64, float: np.float64}
    return np.dtype([(name, word_types.get(kind, kind)) for name, kind in field_types.items()], align=True)


def count_words(dtype: np.dtype[np.void]) -> int:
    """Return the number of float64 elements that one record of `dtype` occupies."""
    return dtype.itemsize // 8


def pack_record(dtype: np.dtype[np.void], **fields: Any) -> Floats:
    """Return a record of `dtype` as float64 words. Fields that are not in `fields` are zero."""
    record = np.zeros(1, dtype)
    for name, value in fields.items():
        record[name] = value
    return record.view(np.float64)
