"""The maximum-likelihood estimate on a selected graph: a graphical lasso with weights 0 and inf."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from sgm_jax.data.diagnostics import EXACT
from sgm_jax.data.inputs import Floats, listed
from sgm_jax.driver.alerts import ConvergenceWarning, warn
from sgm_jax.driver.member import Member
from sgm_jax.driver.views import fitted_matrix
from sgm_jax.methods.glasso import solve_glasso
from sgm_jax.methods.sgm import PAPER_RIDGE, noise_level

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


def _refit(member: Member) -> Refit:
    matrix = fitted_matrix(member).astype(float)
    if member.estimate is None:
        return Refit(matrix, matrix, np.nan, False)
    p = len(matrix)
    deviation = np.sqrt(np.diag(matrix))
    correlation = matrix / np.outer(deviation, deviation)
    weights = np.full((p, p), np.inf)
    weights[member.estimate.row, member.estimate.column] = 0
    np.fill_diagonal(weights, 0)

    definite = np.linalg.eigvalsh(correlation)[0] > EXACT
    ridge = 0.0
    with jax.enable_x64(True):
        steps = STEPS_IF_DEFINITE if definite else STEPS_IF_SINGULAR
        solution = solve_glasso(correlation, 0.0, weights, tol=TOL, max_steps=steps)
        if not solution.converged:
            ridge = member.ridge or PAPER_RIDGE
            ridged = correlation + ridge * float(noise_level(member.n, p)) * np.eye(p)
            solution = solve_glasso(ridged, 0.0, weights, tol=TOL, max_steps=STEPS_IF_DEFINITE)
        precision = np.asarray(solution.precision)
    scale = np.outer(member.scale * deviation, member.scale * deviation)
    return Refit(inverse(precision) * scale, precision / scale, ridge, bool(solution.converged))


def refit_members(members: Sequence[Member], single: bool) -> Refit:
    refits = [_refit(member) for member in members]
    if failed := [number for number, refit in enumerate(refits) if not refit.converged]:
        where = "" if single else f" for replicates {listed(failed)}"
        warn(f"the refit did not converge{where}", ConvergenceWarning)
    return refits[0] if single else Refit(*map(np.array, zip(*refits, strict=True)))
