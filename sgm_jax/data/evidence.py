"""Whether very few rows show any dependence at all.

Their folds hold a row or two each, and no criterion is then a safe guide. So the search leaves the
empty graph only if a test rejects independence.
"""

from typing import Any

import numpy as np

from sgm_jax.data.imputation import BLOCK_ENTRIES
from sgm_jax.data.inputs import Floats
from sgm_jax.data.outliers import FEWEST_TO_JUDGE

# The level of the test of the largest correlation, and the standard errors that give about that
# level to the test of the sum of squares, which is skewed.
LEVEL, ERRORS = 0.02, 2.5


def _rejects_independence(largest: Any, total: Any, n: Any, p: int) -> Any:
    """From the largest and the sum of all pairs' squared correlations, in NumPy or in JAX.

    Under independence a squared correlation is Beta(1/2, n/2 - 1), and any two are independent.
    """
    pairs, spare = p * (p - 1) / 2, abs(n - 2)
    error = (pairs * 2 * spare / ((spare + 1) ** 2 * (spare + 3))) ** 0.5
    many = total - pairs / (spare + 1) > ERRORS * error
    return (n > 2) & (many | (pairs * abs(1 - largest) ** (spare / 2) < LEVEL))


def in_correlations(correlation: Any, n: Any) -> Any:
    """Whether the search may leave the empty graph."""
    squares = (correlation * ~np.tri(len(correlation), dtype=bool)) ** 2
    return (n >= FEWEST_TO_JUDGE) | _rejects_independence(
        squares.max(), squares.sum(), n, len(squares)
    )


def in_rows(scores: Floats, n: int) -> bool:
    """The same for standardised rows, of which n are distinct. A missing cell holds 0."""
    if n >= FEWEST_TO_JUDGE:
        return True
    length = np.linalg.norm(scores, axis=0)
    unit, p = scores[:, length > 0] / length[length > 0], np.count_nonzero(length)
    size = max(BLOCK_ENTRIES // len(length), 1)
    largest = total = 0.0
    for j in range(0, p, size):
        squares = np.triu(unit[:, j : j + size].T @ unit[:, j:], 1) ** 2
        largest, total = max(largest, squares.max()), total + squares.sum()
    return bool(_rejects_independence(largest, total, n, int(p)))
