"""The optimality conditions, recomputed in float64 with NumPy alone. The tests use them too."""

import numpy as np

from sgm_jax import Fit


def violation(x: np.ndarray, gradient: np.ndarray, penalty: np.ndarray | float) -> float:
    penalty = np.broadcast_to(penalty, x.shape)
    zero = x == 0
    outside = np.abs(gradient[zero]) - penalty[zero]
    inside = np.abs(gradient[~zero] + penalty[~zero] * np.sign(x[~zero]))
    return float(np.max(np.concatenate([outside, inside, [0]])))


def pilot_violation(x: np.ndarray, cov: np.ndarray, penalty: np.ndarray | float) -> float:
    x = np.asarray(x, float)
    return violation(x, cov @ x - np.eye(len(cov)), penalty)


def symmetric_violation(x: np.ndarray, cov: np.ndarray, penalty: np.ndarray) -> float:
    x = np.asarray(x, float)
    return violation(x, (cov @ x + x @ cov) / 2 - np.eye(len(cov)), penalty)


def glasso_violation(x: np.ndarray, cov: np.ndarray, penalty: np.ndarray) -> float:
    x = np.asarray(x, float)
    return violation(x, cov - np.linalg.inv(x), penalty)


def fit_violation(fit: Fit, cov: np.ndarray) -> float:
    """The worse of an unrepaired SGM fit's stages, from the covariance that it was given."""
    p = len(cov)
    scale = np.sqrt(np.outer(np.diag(cov), np.diag(cov)))
    unit = np.sqrt(np.log(p) / fit.n) * np.eye(p)
    pilot = pilot_violation(fit.pilot, cov / scale + fit.pilot_ridge * unit, fit.lam0)
    if fit.repaired:
        return pilot
    strength = np.minimum(np.abs(fit.pilot), np.abs(fit.pilot.T))
    penalty = fit.lam1 * (strength + (fit.n * p) ** -2.0) ** -fit.power * (1 - np.eye(p))
    return max(
        pilot, symmetric_violation(fit.precision * scale, cov / scale + fit.ridge * unit, penalty)
    )
