"""The maximum-likelihood estimate on a selected graph: a graphical lasso with weights 0 and inf."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from sgm_jax.data.diagnostics import ROUNDING
from sgm_jax.data.inputs import Floats, listed
from sgm_jax.methods.glasso import solve_glasso
from sgm_jax.methods.sgm import PAPER_RIDGE, noise_level
from sgm_jax.results.alerts import ConvergenceWarning, warn
from sgm_jax.results.replicate import Replicate
from sgm_jax.results.views import fitted_matrix
from sgm_jax.runtime import programs, sizes
from sgm_jax.solver.solution import Solution

TOL = 1e-6
# A solve with no minimum runs to its limit, so one that may have none gets fewer steps.
STEPS_IF_DEFINITE, STEPS_IF_SINGULAR = 50_000, 2_000


class Refit(NamedTuple):
    """The result of `Fit.refit`, in the data's units.

    Attributes:
        covariance: Equal to the sample covariance on the diagonal and on every edge.
        precision: Its inverse, which is exactly zero off the graph.
        ridge: The paper's a that was needed for the maximum to exist, or 0.
    """

    covariance: Floats
    precision: Floats
    ridge: Any
    converged: Any


def inverse(matrix: Floats) -> Floats:
    """The exactly symmetric inverse, as accurate whatever the variables' units."""
    root = np.sqrt(np.abs(np.diag(matrix)))
    scale = np.outer(root, root)
    result = np.linalg.inv(matrix / scale) / scale
    return np.asarray(result + result.T) / 2


def _solve(correlation: Floats, weights: Floats, steps: int) -> tuple[Floats, bool]:
    """The graphical lasso, padded with isolated variables to a size that is compiled anyway."""
    p, size = len(correlation), sizes.columns(len(correlation))
    cov, forbidden = np.eye(size), np.where(np.eye(size), 0, np.inf)
    cov[:p, :p], forbidden[:p, :p] = correlation, weights
    device = jax.local_devices()[0]
    solution = programs.find(_on_graph, (steps,), (cov, forbidden), device)(cov, forbidden)
    return np.asarray(solution.precision)[:p, :p], bool(solution.converged)


def _on_graph(steps: int, cov: Floats, weights: Floats) -> Solution:
    return solve_glasso(cov, 0.0, weights, tol=TOL, max_steps=steps)


def _refit(replicate: Replicate) -> Refit:
    matrix = fitted_matrix(replicate).astype(float)
    if replicate.estimate is None:
        return Refit(matrix, matrix, np.nan, False)
    p = len(matrix)
    deviation = np.sqrt(np.diag(matrix))
    correlation = matrix / np.outer(deviation, deviation)
    weights = np.full((p, p), np.inf)
    weights[replicate.estimate.row, replicate.estimate.column] = 0
    np.fill_diagonal(weights, 0)

    definite = np.linalg.eigvalsh(correlation)[0] > ROUNDING
    ridge = 0.0
    with jax.enable_x64(True):
        steps = STEPS_IF_DEFINITE if definite else STEPS_IF_SINGULAR
        precision, converged = _solve(correlation, weights, steps)
        if not converged:
            ridge = replicate.ridge or PAPER_RIDGE
            ridged = correlation + ridge * float(noise_level(replicate.n, p)) * np.eye(p)
            precision, converged = _solve(ridged, weights, STEPS_IF_DEFINITE)
    scale = np.outer(replicate.scale * deviation, replicate.scale * deviation)
    return Refit(inverse(precision) * scale, precision / scale, ridge, converged)


def refit_replicates(replicates: Sequence[Replicate], single: bool) -> Refit:
    refits = [_refit(replicate) for replicate in replicates]
    if failed := [number for number, refit in enumerate(refits) if not refit.converged]:
        where = "" if single else f" for replicates {listed(failed)}"
        warn(f"the refit did not converge{where}", ConvergenceWarning)
    return refits[0] if single else Refit(*map(np.array, zip(*refits, strict=True)))
