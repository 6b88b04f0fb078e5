"""Sparse Gaussian graphical models by the simple graph maker, batched in JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sgm_jax.driver.alerts import ConvergenceWarning, DataWarning
from sgm_jax.driver.fit import fit, fit_covariance
from sgm_jax.driver.result import Fit, load
from sgm_jax.driver.settings import Compute, Settings
from sgm_jax.methods.clime import solve_clime
from sgm_jax.methods.definite import solve_definite
from sgm_jax.methods.glasso import solve_glasso
from sgm_jax.methods.losses import dtrace_loss, gaussian_loss
from sgm_jax.methods.pilot import solve_pilot
from sgm_jax.methods.sgm import sgm, solve_path
from sgm_jax.methods.symmetric import solve_sgm
from sgm_jax.methods.weights import adaptive_weights
from sgm_jax.solver.solution import Solution, Status
from sgm_jax.tuning.criteria import ebic
