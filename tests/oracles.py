"""Test problems, and their solutions by cvxpy."""

import cvxpy as cp
import numpy as np

from sgm_jax.study.graphs import chain

# Most tests share these sizes, and so their compilations.
N, P = 200, 12


def gaussian(precision, n, seed=0):
    noise = np.random.default_rng(seed).standard_normal((n, len(precision)))
    return noise @ np.linalg.inv(np.linalg.cholesky(precision))


def rows(seed=0, n=N, p=P):
    return gaussian(chain(p, 0.4), n, seed)


def covariance(seed=0, n=N, p=P):
    return np.cov(rows(seed, n, p).T)


def correlation(seed=0, n=N, p=P, ridge=0.02):
    return np.corrcoef(rows(seed, n, p).T) + ridge * np.eye(p)


def few_rows():
    """Eight rows of two factors, whose estimate at lam0=0.3 and lam1=0.01 is indefinite."""
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((8, 2)) @ rng.standard_normal((2, P))
    return factors + 0.3 * rng.standard_normal((8, P))


def random_weights(seed=0, p=P):
    upper = np.triu(np.exp(np.random.default_rng(seed).standard_normal((p, p))), 1)
    return upper + upper.T


def edge_counts(precision, truth):
    """The true and the false edges among the truth's variables."""
    p = len(truth)
    found = np.triu(precision[..., :p, :p], 1) != 0
    return (found & (truth != 0)).sum(axis=(-2, -1)), (found & (truth == 0)).sum(axis=(-2, -1))


def _minimise(x, smooth, penalty, constraints=()):
    forbidden = np.isinf(penalty)
    objective = smooth + cp.sum(cp.multiply(np.where(forbidden, 0, penalty), cp.abs(x)))
    problem = cp.Problem(cp.Minimize(objective), [*constraints, cp.multiply(forbidden, x) == 0])
    problem.solve(cp.SCS, eps_abs=1e-10, eps_rel=1e-10, max_iters=200_000)
    return x.value


def cvxpy_dtrace(cov, penalty, symmetric=True, floor=None):
    x = cp.Variable(cov.shape, symmetric=symmetric)
    smooth = cp.sum_squares(np.linalg.cholesky(cov).T @ x) / 2 - cp.trace(x)
    constraints = [] if floor is None else [x >> floor * np.eye(len(cov))]
    return _minimise(x, smooth, np.broadcast_to(penalty, cov.shape), constraints)


def cvxpy_glasso(cov, penalty):
    x = cp.Variable(cov.shape, symmetric=True)
    return _minimise(x, cp.trace(cov @ x) - cp.log_det(x), penalty)
