"""The scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.covariance import EmpiricalCovariance, log_likelihood
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sgm_jax.data import covariates as designs
from sgm_jax.data.cleaning import FEWEST_ROWS, require_rows
from sgm_jax.data.scores import standardise
from sgm_jax.driver.fit import FOLDS, fit
from sgm_jax.methods.arguments import MAX_STEPS
from sgm_jax.results.alerts import DataWarning, warn
from sgm_jax.results.refit import inverse
from sgm_jax.runtime.plan import Compute
from sgm_jax.tuning.settings import Penalties

if TYPE_CHECKING:
    import pandas

NOT_REFITTED = (
    "this table is too wide for the refit, so covariance_ inverts the penalised estimate; "
    'pass refit=False to accept that, or compute=Compute("working-set") to wait for the refit'
)


# The parameters that scikit-learn calls by other names than `fit` does.
RENAMED = {"cv": "folds", "ranks": "transform", "max_iter": "max_steps"}


@dataclass(kw_only=True, eq=False, repr=False)
class SimpleGraphMaker(EmpiricalCovariance):
    """A sparse inverse covariance with tuned penalties, in the place of `GraphicalLassoCV`.

    Args:
        cv: The `folds` of `sgm_jax.fit`.
        ranks: Its `transform`, a word that scikit-learn keeps for itself.
        refit: Report the maximum-likelihood estimate on the selected graph (`Fit.refit`). The
            inverse of the penalised estimate misstates variances, often several times over.
        max_iter: The `max_steps` of `sgm_jax.fit`. The other arguments have its names.

    Attributes:
        precision_, covariance_: The refit's pair, or else `Fit.precision` and its inverse.
        location_: The columns' means.
        alpha_: The chosen `lam1`, on the correlation scale.
        cv_results_: `alphas`, `mean_test_score`, `std_test_score` and `split<k>_test_score`. A
            score is minus the criterion, so higher is better.
        n_iter_: The solver's steps.
        costs_: One pair: the criterion, and the residual of the optimality conditions.
        fit_: The whole `Fit`.

    >>> rows = np.random.default_rng(0).standard_normal((500, 3)).cumsum(axis=1)
    >>> print((SimpleGraphMaker().fit(rows).precision_ != 0).astype(int))
    [[1 1 0]
     [1 1 1]
     [0 1 1]]
    """

    store_precision = True

    method: str = "sgm"
    lam0: Penalties = None
    lam1: Penalties = None
    ridge: float | None = None
    pilot_ridge: float | None = None
    power: float | None = None
    offset: float | None = None
    criterion: str = "loss"
    gamma: float = 0.5
    cv: Any = FOLDS
    standardize: bool | Sequence[float] = True
    ranks: str | None = None
    robust: bool = True
    repair: bool = True
    forbidden: Any = None
    required: Any = None
    penalty_factors: Any = None
    refit: bool = True
    tol: float = 1e-4
    max_iter: int = MAX_STEPS
    seed: int = 0
    compute: Compute | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        covariates: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Fit the rows of X. `y` is ignored; the other arguments are as in `sgm_jax.fit`."""
        rows = validate_data(
            self, X, dtype=float, ensure_all_finite="allow-nan", ensure_min_samples=FEWEST_ROWS
        )
        options = {RENAMED.get(name, name): value for name, value in self.get_params(False).items()}
        del options["refit"]
        along_rows = {"groups": groups, "covariates": covariates, "sample_weight": sample_weight}
        self.fit_ = fitted = fit(X if hasattr(X, "iloc") else rows, **along_rows, **options)
        formed = fitted.members[0].correlation is not None
        if self.refit and not formed:
            warn(NOT_REFITTED, DataWarning)
        if self.refit and formed:
            self.covariance_, self.precision_, _, _ = fitted.refit()
        else:
            self.precision_ = fitted.precision
            self.covariance_ = inverse(self.precision_)
        self.location_, self.alpha_, self.n_iter_ = (
            fitted.location,
            fitted.lam1,
            max(fitted.steps, 1),
        )
        self.costs_ = [(fitted.score, fitted.residual)]
        curve = fitted.curve1
        splits = -curve.folds
        self.cv_results_ = {
            "alphas": curve.lam,
            **{f"split{k}_test_score": scores for k, scores in enumerate(splits.T)},
            "mean_test_score": -curve.score,
            "std_test_score": curve.error * np.sqrt(max(splits.shape[1] - 1, 0)),
        }
        return self

    def get_precision(self) -> Any:
        check_is_fitted(self)
        return self.precision_

    def score(self, X_test: Any, y: Any = None, covariates: Any = None) -> float:
        """The mean Gaussian log-likelihood of the rows. A missing cell is integrated out.

        After a fit with covariates, the rows are regressed on their own.
        """
        check_is_fitted(self)
        rows = validate_data(self, X_test, dtype=float, ensure_all_finite="allow-nan", reset=False)
        if covariates is not None:
            basis = designs.basis(
                designs.read("covariates", covariates, len(rows)), standardise(rows).values
            )
            require_rows("X_test, beyond its covariates,", len(rows) - basis.shape[1], 1)
            gain = np.sqrt(len(rows) / (len(rows) - basis.shape[1]))
            rows = self.location_ + gain * designs.residuals(rows - self.location_, basis)
        elif self.fit_.covariates:
            raise ValueError("the fit had covariates; pass those of these rows to score")
        patterns, which = np.unique(~np.isnan(rows), axis=0, return_inverse=True)
        total = 0.0
        for number, seen in enumerate(patterns):
            centred = (rows[which == number] - self.location_)[:, seen]
            precision = self.precision_ if seen.all() else inverse(self.covariance_[seen][:, seen])
            total += len(centred) * log_likelihood(centred.T @ centred / len(centred), precision)
        return float(total / len(rows))

    def edges(self) -> "pandas.DataFrame":
        """`Fit.edges`, with the features' names."""
        check_is_fitted(self)
        return self.fit_.edges()
