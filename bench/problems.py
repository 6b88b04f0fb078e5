"""Inputs for the benchmarks, as NumPy arrays."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd

from sgm_jax import read_table
from sgm_jax.study.models import draw_replicate, draw_rows

_draw = jax.jit(draw_replicate, static_argnums=(0, 1, 2))


def replicates(model: int, n: int, p: int, count: int, seed: int = 0) -> tuple[np.ndarray, ...]:
    """The covariances, validation covariances and true precisions that `simulate` draws."""
    truth, pairs = zip(*(_draw(model, n, p, seed, index) for index in range(count)), strict=True)
    cov, validation = np.array(pairs, float).swapaxes(0, 1)
    return np.ascontiguousarray(cov), np.ascontiguousarray(validation), np.array(truth, float)


def rows(precision: np.ndarray, n: int, seed: int = 0) -> np.ndarray:
    return np.array(draw_rows(jax.numpy.asarray(precision), n, jax.random.key(seed)), float)


def correlation(cov: np.ndarray) -> np.ndarray:
    deviation = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
    return cov / deviation[..., None] / deviation[..., None, :]


def ridged(cov: np.ndarray, n: int) -> np.ndarray:
    """The correlations with the paper's ridge."""
    return correlation(cov) + 0.05 * np.sqrt(np.log(len(cov)) / n) * np.eye(len(cov))


def real(folder: Path, name: str) -> pd.DataFrame:
    return read_table(folder / f"{name}.csv.gz").values
