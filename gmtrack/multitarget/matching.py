"""Maximum-weight matching in a sparse bipartite graph."""

import numpy as np
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from gmtrack._utils.arrays import Bools, Floats, Ints


def find_best_matching(first: Ints, second: Ints, gains: Floats) -> Bools:
    """Return the mask (E,) of the edges that have no node in common and the highest sum of `gains`.

    Edge e joins node `first[e]` of one set to node `second[e]` of the other.
    """
    if not len(gains):
        return np.zeros(0, np.bool_)
    rows = np.unique(first, return_inverse=True)[1]
    columns = np.unique(second, return_inverse=True)[1]
    # Each row also gets a dummy column, for staying unmatched. Adding 1 keeps those entries stored.
    dummies = np.arange(rows.max() + 1)
    all_rows = np.append(rows, dummies).astype(np.int32)
    all_columns = np.append(columns, columns.max() + 1 + dummies).astype(np.int32)
    matrix = csr_array((np.append(gains, np.zeros(len(dummies))) + 1.0, (all_rows, all_columns)))
    return np.asarray(min_weight_full_bipartite_matching(matrix, maximize=True)[1][rows] == columns)
