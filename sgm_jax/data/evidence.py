"""Whether very few rows show any dependence at all.

Their folds hold a row or two each, and no criterion is then a safe guide. So the search leaves the
empty graph only if a test rejects independence.
"""

import math
from collections.abc import Iterable

import numpy as np

from sgm_jax.data.imputation import BLOCK_ENTRIES
from sgm_jax.data.inputs import Floats
from sgm_jax.data.outliers import FEWEST_TO_JUDGE

# The level of the test of the largest correlation, and the standard errors that give about that
# level to the test of the sum of squares, which is skewed.
LEVEL, ERRORS = 0.02, 2.5


def _rejects_independence(blocks: Iterable[Floats], n: float, p: int) -> bool:
    """`blocks` hold the correlations of all pairs of p columns, each once, and any zeros.

    Under independence a squared correlation is Beta(1/2, n/2 - 1), and any two are independent.
    """
    largest, total, pairs = 0.0, 0.0, p * (p - 1) / 2
    for block in blocks:
        squares = np.minimum(block**2, 1)
        largest, total = max(largest, squares.max(initial=0)), total + squares.sum()
    if n <= 2:
        return False
    variance = pairs * 2 * (n - 2) / ((n - 1) ** 2 * (n + 1))
    many = total - pairs / (n - 1) > ERRORS * math.sqrt(variance)
    return bool(many or pairs * (1 - largest) ** (n / 2 - 1) < LEVEL)


def in_correlations(correlation: Floats, n: float) -> bool:
    """Whether the search may leave the empty graph."""
    return n >= FEWEST_TO_JUDGE or _rejects_independence(
        [np.triu(correlation, 1)], n, len(correlation)
    )


def in_rows(scores: Floats, n: int) -> bool:
    """The same for standardised rows, of which n are distinct. A missing cell holds 0."""
    if n >= FEWEST_TO_JUDGE:
        return True
    length = np.linalg.norm(scores, axis=0)
    unit, p = scores[:, length > 0] / length[length > 0], np.count_nonzero(length)
    size = max(BLOCK_ENTRIES // len(length), 1)
    blocks = (np.triu(unit[:, j : j + size].T @ unit[:, j:], 1) for j in range(0, p, size))
    return _rejects_independence(blocks, n, int(p))
