"""What to estimate. An option is added here, and reaches `fit`, `fit_covariance` and `tune`."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax.core import Tracer

from sgm_jax.checks import require_count, require_one_of, require_size
from sgm_jax.methods.arguments import MAX_STEPS
from sgm_jax.methods.catalog import METHODS, Method
from sgm_jax.tuning.criteria import CRITERIA, Criterion
from sgm_jax.tuning.folds import TRANSFORMS

Penalties = float | Sequence[float] | np.ndarray | None


def _chooses(lams: Penalties) -> bool:
    return lams is None or (1, *np.shape(lams))[-1] > 1


@dataclass(frozen=True)
class Settings:
    """What decides an estimate, besides the data, the folds and what is known of the graph.

    Attributes:
        method: "sgm", "sgm-joint", "glasso", "galasso", "dtrace", "clime" or "neighborhood". The
            last has the variants "neighborhood-and", "adaptive-neighborhood" and
            "adaptive-neighborhood-and".
        lam0, lam1: The penalties of the pilot and of the last stage, on the correlation scale.
            Each is a number, a grid to choose from, a (replicates, grid) array, or None to search.
        ridge: The paper's a. By default 0.05, or less if that lowers the criterion.
        pilot_ridge: The pilot's own a.
        power, offset: The weights are `(size + offset) ** -power`, for the smaller size of a pair's
            two entries in the pilot. By default 1 and (np)^-2.
        criterion: "loss" is the method's held-out loss, and "one-se" the sparsest fit within a
            standard error of its least. "ebic" and "stars" hold no rows out.
        gamma: That of "ebic".
        standardize: Solve on the correlation scale, and scale back. Or the deviation to give each
            column in place of 1, as `Fit.tuned_settings` may.
        transform: "normal-scores", "spearman" or "kendall", applied to rows inside each fold.
        robust: Bound outlying cells and rows, recognise missing-value codes, totals and parts of a
            whole, and put hubs on the other columns' scale.
        repair: Keep the estimate safely positive definite.
        tol: The largest violation of the optimality conditions, on the scale of the solve.
        max_steps: The step limit of each solve.
        seed: Draws the subsamples of "stars". Nothing else is random.

    >>> Settings(method="glasso", lam1=0.1).tunes
    False
    """

    method: str = "sgm"
    lam0: Penalties = None
    lam1: Penalties = None
    ridge: float | None = None
    pilot_ridge: float | None = None
    power: float | None = None
    offset: float | None = None
    criterion: str = "loss"
    gamma: float = 0.5
    standardize: bool | Sequence[float] = True
    transform: str | None = None
    robust: bool = True
    repair: bool = True
    tol: float = 1e-4
    max_steps: int = MAX_STEPS
    seed: int = 0

    def __post_init__(self) -> None:
        require_one_of("method", self.method, METHODS)
        require_one_of("criterion", self.criterion, CRITERIA)
        require_one_of("transform", self.transform, (None, *TRANSFORMS))
        require_count("max_steps", self.max_steps)
        require_count("seed", self.seed, 0)
        for name in ("ridge", "pilot_ridge", "gamma", "power", "offset", "tol"):
            if (value := getattr(self, name)) is not None and not isinstance(value, Tracer):
                require_size(name, value, positive=name in ("power", "offset", "tol"))
                object.__setattr__(self, name, float(value))
        for name in ("lam0", "lam1"):
            if (value := getattr(self, name)) is not None and not isinstance(value, Tracer):
                lams = np.asarray(value, float)
                if lams.ndim > 2 or lams.size == 0:
                    raise ValueError(
                        f"{name} must be a penalty, a grid, or a grid for each replicate"
                    )
                require_size(f"the penalty {name}", lams.min())
                require_size(f"the penalty {name}", lams.max())
                object.__setattr__(self, name, lams.tolist())
        if np.ndim(self.standardize):
            deviations = np.asarray(self.standardize, float)
            if deviations.ndim > 1 or not np.all((deviations > 0) & (deviations < np.inf)):
                raise ValueError("standardize must be True, False or a deviation for each column")
            object.__setattr__(self, "standardize", deviations.tolist())
        else:
            object.__setattr__(self, "standardize", bool(self.standardize))

        if self.estimator.pilot is None:
            for name in ("lam0", "pilot_ridge", "power", "offset"):
                if getattr(self, name) is not None:
                    raise ValueError(f"{self.method} has one stage, with penalty lam1; drop {name}")
        if self.transform is not None and not self.standardize:
            raise ValueError("a transform has no units to keep; drop standardize=False")
        if not self.rule.ranks_fits and len(self.estimator.variants) > 1:
            raise ValueError(
                f"{self.method} compares fits by their score, which {self.criterion} does not give"
            )

    @property
    def estimator(self) -> Method:
        return METHODS[self.method]

    @property
    def rule(self) -> Criterion:
        return CRITERIA[self.criterion]

    @property
    def tunes(self) -> bool:
        """Whether a penalty is left to choose."""
        first = self.estimator.pilot is not None and _chooses(self.lam0)
        return first or _chooses(self.lam1)


def settings_of(settings: Settings | None, options: dict[str, Any]) -> Settings:
    """The settings that a call's keywords leave. `gamma` must not be given in vain."""
    settings = replace(settings or Settings(), **options)
    if settings.criterion != "ebic" and options.get("gamma", Settings.gamma) != Settings.gamma:
        raise ValueError(f"gamma belongs to the criterion ebic, not {settings.criterion}; drop it")
    if settings.rule.rows != "folds" and settings.lam0 is not None and _chooses(settings.lam0):
        raise ValueError(
            f"criterion {settings.criterion} chooses only lam1; give lam0 one value, or none"
        )
    return settings


def takes_settings[Function: Callable[..., Any]](function: Function) -> Function:
    """Spell out a function's `**options`, in its signature and its help, as those of `Settings`."""
    own = inspect.signature(function)
    *parameters, _ = own.parameters.values()
    for option in inspect.signature(Settings).parameters.values():
        if option.name not in own.parameters:
            parameters.append(option.replace(kind=option.KEYWORD_ONLY))
    function.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    described = (inspect.getdoc(Settings) or "").partition("Attributes:\n")[2].partition("\n\n")[0]
    function.__doc__ = (inspect.getdoc(function) or "").replace("    **options", described)
    return function
