"""Which rows train and which are held out, in each fold. The last fold is the one reported."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgm_jax.data.dependence import Dependence, in_order_of_appearance
from sgm_jax.data.inputs import Labels, Mask
from sgm_jax.tuning.folds import HELD_OUT, TRAIN, UNUSED

Roles = NDArray[np.int8]

STARS_SUBSAMPLES = 20
# A block this many times as long as the rows' memory shares a fifth of its noise with the next.
MEMORIES_IN_BLOCK = 5
# Cells that are missing at random leave no fold this many deviations short of its share.
CHANCE_DEVIATIONS = 3.0


def whole(n: int, validation: int = 0) -> Roles:
    """One fold: n training rows, then the validation rows."""
    return np.repeat(np.array([[TRAIN, HELD_OUT]], np.int8), [n, validation], axis=1)


def units_of(groups: Any, n: int) -> Labels:
    """Number the user's groups of rows, in order of appearance."""
    labels = np.asarray(groups)
    if labels.shape != (n,):
        raise ValueError(f"groups must have one label for each of {n} rows, not {labels.shape}")
    unit = in_order_of_appearance(labels.astype(str) if labels.dtype == object else labels)
    if unit.max(initial=0) < 1:
        raise ValueError("groups must hold at least two different labels")
    return unit


def _deal(rows: Dependence, folds: int, rounds: int) -> Labels:
    """Each row's fold, when each run is cut into `rounds` blocks for each fold."""
    lengths = np.diff(rows.starts, append=rows.unit.max(initial=0) + 1)
    run = np.searchsorted(rows.starts, rows.unit, "right") - 1
    return np.asarray((rows.unit - rows.starts[run]) * folds * rounds // lengths[run] % folds)


def _shares_the_cells(fold: Labels, folds: int, seen: Mask) -> bool:
    """Whether each fold holds out at least half of its share of each column's observed cells."""
    held = (fold == np.arange(folds)[:, None]) @ seen.astype(float)
    due = np.outer(np.bincount(fold, minlength=folds), seen.mean(axis=0))
    return not np.any(held < np.minimum(due / 2, due - CHANCE_DEVIATIONS * np.sqrt(due)))


def contiguous(rows: Dependence, folds: int, seen: Mask | None = None) -> Roles:
    """Blocks of neighbouring units, from each run of rows.

    Shuffled folds put near copies of an autocorrelated row on both sides, and so reward noise. But
    a fold that is all of one site, or holds all of a column's cells, scores what was never fitted.
    So every run is shared among the folds, in blocks as long as the `seen` cells allow.
    """
    most = (rows.unit.max(initial=0) + 1) / (len(rows.starts) * folds * _block_length(rows))
    fold, rounds = _deal(rows, folds, 1), 2
    while seen is not None and rounds <= most and not _shares_the_cells(fold, folds, seen):
        fold, rounds = _deal(rows, folds, rounds), 2 * rounds
    return np.where(fold == np.arange(folds + 1)[:, None], HELD_OUT, TRAIN).astype(np.int8)


def _block_length(rows: Dependence) -> int:
    """The units in a block that is nearly independent of its neighbours."""
    return 1 + round(MEMORIES_IN_BLOCK * (rows.memory - 1))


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


def subsamples(rows: Dependence, seed: int) -> Roles:
    """The subsamples of StARS, at the sizes that Liu, Roeder and Wasserman (2010) advise.

    They are drawn in blocks, or they would all share the noise of autocorrelated rows.
    """
    n, rng = rows.unit.max(initial=0) + 1, np.random.default_rng(seed)
    size, length = int(min(10 * math.sqrt(n), 0.8 * n)), min(_block_length(rows), -(-n // 5))
    order = rng.permuted(np.tile(np.arange(-(-n // length)), (STARS_SUBSAMPLES, 1)), axis=1)
    place = (rows.unit + rng.integers(length, size=(STARS_SUBSAMPLES, 1))) % n
    drawn = np.take_along_axis(order, place // length, axis=1) * length + place % length < size
    return np.vstack([np.where(drawn, TRAIN, UNUSED).astype(np.int8), whole(len(rows.unit))])
