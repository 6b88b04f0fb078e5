"""The fastest other code for each job. Needs `Rscript` with glassoFast on the PATH, and pyhuge."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import linprog

from bench import problems, tuned_cd
from bench.conditions import glasso_violation
from bench.timing import CORES

TOL = 1e-4


def glasso_fast(covs: np.ndarray, lams: np.ndarray) -> tuple[float, float]:
    """Seconds and violation, at the loosest threshold that comes within twice the tolerance.

    A loose threshold can make its next warm start fail. If all do, both are NaN.
    """
    p, seconds, worst = covs.shape[-1], np.nan, np.nan
    with tempfile.TemporaryDirectory() as folder:
        covs.tofile(file := Path(folder, "covs"))
        for threshold in (1e-3, 3e-4, 1e-4, 3e-5, 1e-5):
            script = Path(__file__).with_name("glasso_fast.R")
            command = ["Rscript", script, file, *map(str, (p, threshold, CORES, *lams))]
            run = subprocess.run(command, capture_output=True)
            if b"NaN" in run.stderr:
                continue
            run.check_returncode()
            seconds, last = float(run.stdout), np.fromfile(f"{file}.out").reshape(covs.shape)
            worst = glasso_violation(last[0], covs[0], lams[-1] * (1 - np.eye(p)))
            if worst <= 2 * TOL:
                break
    return seconds, worst


def huge_neighborhoods(rows: np.ndarray, lams: np.ndarray) -> None:
    from pyhuge import huge

    huge(rows, lambda_=lams, method="mb", verbose=False)


def _empty_graph(cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.diag(1 / np.diag(cov)), cov / np.diag(cov)[:, None] - np.eye(len(cov))


def descend_dtrace(cov: np.ndarray, lams: np.ndarray) -> np.ndarray:
    """The baseline's coordinate descent over all pairs. No package offers this estimator."""
    pairs = np.argwhere(np.triu(np.ones_like(cov)))
    theta, gradient = _empty_graph(cov)
    for lam in lams:
        tuned_cd.descend_pairs(cov, pairs, lam * (pairs[:, 0] != pairs[:, 1]), theta, gradient, TOL)
    return theta


def highs(cov: np.ndarray, lam: float, column: int) -> float:
    target, split = np.eye(len(cov))[column], np.hstack([cov, -cov])
    bounds = np.concatenate([lam + target, lam - target])
    return linprog(np.ones(2 * len(cov)), np.vstack([split, -split]), bounds).fun


def descend_pilot(cov: np.ndarray, lams: np.ndarray) -> np.ndarray:
    theta, gradient = _empty_graph(cov)
    for lam in lams:
        tuned_cd.descend_columns(cov, theta, gradient, lam, TOL)
    return theta


def descend_sgm(cov: np.ndarray, n: int, lam0: float, lam1: float) -> np.ndarray:
    """Both stages at given penalties, by the baseline's kernels."""
    cov = problems.ridged(cov, n)
    pilot = np.abs(descend_pilot(cov, np.array([lam0])))
    strength = np.minimum(pilot, pilot.T)
    np.fill_diagonal(strength, np.inf)
    pairs = np.argwhere(np.triu(strength))
    theta, gradient = _empty_graph(cov)
    tuned_cd.descend_pairs(cov, pairs, lam1 / strength[tuple(pairs.T)], theta, gradient, TOL)
    return theta
