"""Covariates: from what users pass to an orthonormal basis, and the residuals on it."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgm_jax.data.inputs import Floats, Labels, Mask, listed
from sgm_jax.data.scores import standardise

# Each covariate's name, and its values: floats for a quantity, or whole numbers from 0 for classes.
Covariates = dict[Hashable, NDArray[Any]]

# A direction of the design that is this small beside the largest is a rounding error.
COLLINEAR = 1e-9
# Whole numbers are classes if these explain this many standard errors more than a line does.
CLASS_ERRORS = 3.0
# The most cells of a design, which is held dense.
MOST_CELLS = 10**8


def read(what: str, given: Any, n: int) -> Covariates:
    """Accept a vector, a table or a mapping of vectors, with one row for each of n."""
    import pandas as pd

    try:
        table = pd.DataFrame(given).infer_objects()
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be a vector or a table: {error}") from None
    if len(table) != n or table.columns.empty:
        raise ValueError(f"{what} must have one row for each of {n} rows, not shape {table.shape}")
    covariates: Covariates = {}
    for name, column in table.items():
        numeric = column.dtype.kind in "iufmM"
        unknown = (column.isna() | column.isin([np.inf, -np.inf] if numeric else [])).to_numpy()
        if unknown.any():
            raise ValueError(
                f"rows {listed(np.flatnonzero(unknown))} (from 0) have no "
                f"{'finite value' if numeric else 'class'} in covariate {name!r}; "
                "fill them in or remove them"
            )
        if column.dtype.kind in "mM":
            column = (column - column.min()).dt.total_seconds()
        key = (name, len(covariates)) if name in covariates else name
        covariates[key] = column.to_numpy(float) if numeric else column.factorize()[0]
    return covariates


def rows_of(covariates: Covariates | None, rows: Labels | Mask) -> Covariates | None:
    return covariates and {name: values[rows] for name, values in covariates.items()}


def class_contrast(scores: Floats, classes: Labels, line: Floats | None = None) -> float:
    """By how many standard errors the classes explain the scores better than a line, or a mean.

    That is the F ratio pooled over the columns, with the standard error of a single column's.
    """
    count = np.bincount(classes)
    n, extra = len(classes), len(count) - (1 if line is None else 2)
    if extra < 1 or 2 * len(count) > n:
        return 0.0
    scores = scores - scores.mean(axis=0)
    sums = np.zeros((len(count), scores.shape[1]))
    np.add.at(sums, classes, scores)
    between, total = np.sum(sums**2 / count[:, None]), np.sum(scores**2)
    linear = 0.0 if line is None else np.sum((_unit(line) @ scores) ** 2)
    within = max(total - between, COLLINEAR) / (n - len(count))
    return float(((between - linear) / extra / within - 1) / np.sqrt(2 / extra + 4 / n))


def pooled_classes_note(table: Floats, labels: Any, name: Hashable) -> list[str]:
    """Say so if the means differ between the classes in a column that is not a covariate."""
    classes = np.unique(np.asarray(labels, str), return_inverse=True)[1]
    if class_contrast(standardise(table).values, classes) <= CLASS_ERRORS:
        return []
    return [
        f"The classes in {name!r} differ in their means, and pooling them makes edges. "
        "Give that column as a covariate."
    ]


def _unit(values: Floats) -> Floats:
    values = values / max(np.abs(values).max(), np.finfo(float).tiny)
    values -= values.mean()
    return values / np.linalg.norm(values) if np.ptp(values) > 0 else 0 * values


def basis(covariates: Covariates, scores: Floats) -> Floats:
    """An orthonormal (n, rank) basis of the intercept and the covariates.

    Whole numbers may be a quantity, such as ages, or the names of classes, such as sites. The
    standardised `scores` decide.
    """
    n = len(scores)
    design = [np.full((n, 1), n**-0.5)]
    for name, values in covariates.items():
        classes = np.unique(values, return_inverse=True)[1]
        whole = np.array_equal(values, np.round(values))
        if values.dtype.kind == "f" and not (
            whole and class_contrast(scores, classes, values) > CLASS_ERRORS
        ):
            design.append(_unit(values)[:, None])
        elif n * classes.max() > MOST_CELLS:
            raise ValueError(
                f"covariate {name!r} has {classes.max() + 1} classes, and {n} rows allow "
                f"{MOST_CELLS // n}; subtract each class's mean from the data instead"
            )
        else:
            design.append((classes[:, None] == np.unique(classes)) / np.sqrt(np.bincount(classes)))
    vectors, sizes, _ = np.linalg.svd(np.hstack(design), full_matrices=False)
    return np.asarray(vectors[:, sizes > COLLINEAR * sizes[0]])


def residuals(table: Floats, basis: Floats) -> Floats:
    """Each column less its least-squares fit, on the rows where it is seen."""
    gaps = np.isnan(table)
    slopes = basis.T @ np.where(gaps, 0, table)
    for j in np.flatnonzero(gaps.any(axis=0)):
        absent = basis[gaps[:, j]]
        gram = (1 + COLLINEAR) * np.eye(basis.shape[1]) - absent.T @ absent
        slopes[:, j] = np.linalg.solve(gram, slopes[:, j])
    return np.asarray(table - basis @ slopes)
