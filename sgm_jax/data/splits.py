"""Which rows train and which are held out, in each fold. The last fold is the one reported."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgm_jax.tuning.folds import HELD_OUT, TRAIN, UNUSED

Roles = NDArray[np.int8]

STARS_SUBSAMPLES = 20


def whole(n: int, validation: int = 0) -> Roles:
    """One fold: n training rows, then the validation rows."""
    return np.repeat(np.array([[TRAIN, HELD_OUT]], np.int8), [n, validation], axis=1)


def contiguous(n: int, folds: int, groups: Any = None) -> Roles:
    """Runs of neighbouring rows, or of whole groups.

    Shuffled folds put near copies of an autocorrelated row on both sides, and so reward noise.
    """
    unit = np.arange(n)
    if groups is not None:
        labels = np.asarray(groups)
        if labels.shape != (n,):
            raise ValueError(f"groups must have one label for each of {n} rows, not {labels.shape}")
        labels = labels.astype(str) if labels.dtype == object else labels
        _, first, unit = np.unique(labels, return_index=True, return_inverse=True)
        if len(first) < 2:
            raise ValueError("groups must hold at least two different labels")
        unit = np.argsort(np.argsort(first))[unit]
    fold = unit * folds // (unit.max() + 1)
    return np.where(fold == np.arange(folds + 1)[:, None], HELD_OUT, TRAIN).astype(np.int8)


def given(n: int, splits: list[tuple[Any, Any]]) -> Roles:
    """The user's pairs of training and held-out rows, as positions or masks."""
    roles = np.full((len(splits) + 1, n), UNUSED, np.int8)
    roles[-1] = TRAIN
    for number, (role, (train, held_out)) in enumerate(zip(roles, splits, strict=False)):
        try:
            role[np.asarray(train)] = TRAIN
            overlap = np.any(role[np.asarray(held_out)] == TRAIN)
        except IndexError as error:
            raise ValueError(f"split {number} does not index {n} rows: {error}") from None
        if overlap:
            raise ValueError(f"split {number} holds out rows that it trains on")
        role[np.asarray(held_out)] = HELD_OUT
    return roles


def subsamples(n: int, seed: int) -> Roles:
    """The subsamples of StARS, at the sizes that Liu, Roeder and Wasserman (2010) advise."""
    size = int(min(10 * math.sqrt(n), 0.8 * n))
    order = np.random.default_rng(seed).permuted(
        np.tile(np.arange(n), (STARS_SUBSAMPLES, 1)), axis=1
    )
    return np.vstack([np.where(order < size, TRAIN, UNUSED).astype(np.int8), whole(n)])
