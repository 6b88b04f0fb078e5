"""What to estimate, and how to compute it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from sgm_jax.methods.arguments import MAX_STEPS
from sgm_jax.methods.catalog import METHODS, Method
from sgm_jax.tuning.criteria import CRITERIA, Criterion
from sgm_jax.tuning.folds import TRANSFORMS

Penalties = float | Sequence[float] | np.ndarray | None


def require_one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}; not {value!r}")


def require_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def _require_size(name: str, value: Any, positive: bool = False) -> None:
    if value is None:
        return
    number = np.asarray(value).item() if np.ndim(value) == 0 else None
    if not isinstance(number, Real) or not math.isfinite(number):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    if number < 0 or (positive and number == 0):
        raise ValueError(f"{name} must {'be positive' if positive else 'not be negative'}: {value}")


@dataclass(frozen=True)
class Settings:
    """What decides an estimate, besides the data, the folds and a prior. `fit` documents it."""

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
        for name in ("ridge", "pilot_ridge", "gamma"):
            _require_size(name, getattr(self, name))
        for name in ("power", "offset", "tol"):
            _require_size(name, getattr(self, name), positive=True)
        for name in ("ridge", "pilot_ridge", "gamma", "power", "offset", "tol"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, float(value))
        for name in ("lam0", "lam1"):
            if (value := getattr(self, name)) is not None:
                lams = np.asarray(value, float)
                if lams.ndim > 2 or lams.size == 0:
                    raise ValueError(
                        f"{name} must be a penalty, a grid, or a grid for each replicate"
                    )
                _require_size(f"the penalty {name}", lams.min())
                _require_size(f"the penalty {name}", lams.max())
                object.__setattr__(self, name, lams.tolist())
        if np.ndim(self.standardize):
            deviations = np.asarray(self.standardize, float)
            if deviations.ndim > 1 or not np.all((deviations > 0) & (deviations < np.inf)):
                raise ValueError("standardize must be True, False or a deviation for each column")
            object.__setattr__(self, "standardize", deviations.tolist())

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

    def _chooses(self, lams: Penalties) -> bool:
        return lams is None or np.atleast_1d(lams).shape[-1] > 1

    @property
    def tunes(self) -> bool:
        """Whether a penalty is left to choose."""
        first = self.estimator.pilot is not None and self._chooses(self.lam0)
        return first or self._chooses(self.lam1)


@dataclass(frozen=True)
class Compute:
    """How to compute. This changes no result beyond the tolerance, but see `docs/scale.md`.

    Attributes:
        solver: "dense", "working-set", or "data", which never forms a p x p array. By default,
            whichever suits the size and the device.
        dtype: "float32" or "float64". By default float32, and float64 for replicates that need it.
        chunk_size: The most replicates to hold on the devices in one call.
        memory: The bytes that may be used on each device. By default, most of what it has.
        devices: The devices to share the work among. By default, all of `jax.devices()`.
        progress: Show a progress bar. By default, on a terminal, once the work has taken a while.
    """

    solver: str | None = None
    dtype: str | None = None
    chunk_size: int | None = None
    memory: float | None = None
    devices: Sequence[Any] | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        require_one_of("solver", self.solver, (None, "dense", "working-set", "data"))
        require_one_of("dtype", self.dtype, (None, "float32", "float64"))
        _require_size("memory", self.memory, positive=True)
        if self.chunk_size is not None:
            require_count("chunk_size", self.chunk_size)
