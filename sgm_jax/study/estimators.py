"""A chunk of a study's estimates: by a built-in method, or by a user's NumPy or JAX function."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sgm_jax.data.cleaning import Metadata
from sgm_jax.data.inputs import Labels
from sgm_jax.driver import rows as tables
from sgm_jax.driver.fit import FOLDS
from sgm_jax.driver.jobs import rehearse_and_select, select_chunk, set_up, shape_of
from sgm_jax.runtime import devices
from sgm_jax.runtime.devices import Chunk
from sgm_jax.runtime.plan import Plan, Shape
from sgm_jax.solver.solution import Status
from sgm_jax.study import guard
from sgm_jax.study.curves import entry_penalties
from sgm_jax.study.draws import Drawn, Draws
from sgm_jax.study.guard import ReplicateError
from sgm_jax.tuning.folds import Table
from sgm_jax.tuning.settings import Settings

METHOD = "the method"


class Estimates(NamedTuple):
    """A chunk's estimates. Those of the replicates in `drawn.causes` mean nothing.

    Attributes:
        precision: Dense or sparse. It is None if no replicate is left.
        scale: (replicates, p) What its rows and columns are still to be divided by, if anything.
        entry: `entry_penalties`, if they were asked for and the method has a path.
    """

    drawn: Drawn
    precision: Any = None
    status: Any = Status.CONVERGED
    scale: Any = None
    entry: Array | None = None


def sound(run: Chunk, drawn: Drawn) -> Chunk:
    """The chunk, without the replicates that have failed."""
    return run.only(~np.isin(np.arange(run.plan.size), list(drawn.causes)))


@dataclass(frozen=True)
class BuiltIn:
    """`fit` of each replicate's rows. Its validation rows are used if the criterion is "loss".

    Attributes:
        paths: Follow each estimate's path too.
    """

    draws: Draws
    settings: Settings
    paths: bool

    @property
    def _folds(self) -> int | None:
        return None if self.settings.criterion == "loss" else FOLDS

    @property
    def _needs_rows(self) -> bool:
        """Gaussian rows need no cleaning, so their covariances can stay on the device."""
        return any(
            x is not None for x in (self.draws.sampler, self._folds, self.settings.transform)
        )

    def shape(self, replicates: int) -> Shape:
        n, p, settings = self.draws.n, self.draws.p, self.settings
        folds = len(tables.split(range(n), None, settings, self._folds, None))
        rows = self._needs_rows * (n if self._folds else 2 * n)
        return shape_of(settings, replicates, p, n, folds, rows)._replace(uniform=True)

    def __call__(self, run: Chunk, replicates: Labels) -> Estimates:
        if self._needs_rows:
            drawn = self.draws.rows(run, replicates)
        else:
            drawn = self.draws.samples(bool(self.settings.standardize), run, replicates)
        run, units = sound(run, drawn), np.ones((run.plan.size, self.draws.p))
        if self._needs_rows:
            read = partial(self._read, devices.fetch(drawn.data))
            given, metadata, refused = tables.read_chunk(read, run, np.arange(run.plan.size))
            drawn.causes.update(refused)
            run = sound(run, drawn)
        if not run.active.any():
            return Estimates(drawn)

        config, hyper = set_up(self.settings, run.plan, replicates)
        if self._needs_rows:
            _, sample, best = select_chunk(run.plan, replicates, self.settings, given, metadata)
            units[list(metadata)] = [own.scale for own in metadata.values()]
        else:
            sample, best = rehearse_and_select(run, config, hyper, lambda _: drawn.data)
        scale = units * devices.fetch(sample.scale) / best.hyper.rescaling
        entry, status = None, best.status
        if self.paths:
            entry, status = run(entry_penalties, config.of_a_stage(), sample, best, drawn.truth)
        return Estimates(drawn, best.precision, np.maximum(best.status, status), scale, entry)

    def _read(self, rows: Any, place: int, plan: Plan) -> tuple[Table, Metadata]:
        samples, names = rows[place][: 1 if self._folds else 2], range(self.draws.p)
        return tables.read_rows(
            samples,
            [None, None],
            None,
            names,
            self.settings,
            self._folds,
            None,
            self.shape(1),
            plan,
        )


@dataclass(frozen=True, eq=False)
class Function:
    """A user's method, for one study. The next study traces it anew, with fresh globals."""

    given: Callable[..., Any]

    def __call__(self, rows: Any, validation: Any) -> Any:
        return self.given(rows, validation)


def _apply(function: Callable[..., Any], _: None, rows: Array) -> tuple[Array, Array]:
    estimate = jnp.asarray(function(*rows), rows.dtype)
    return estimate, jnp.all(jnp.isfinite(estimate))


@dataclass
class Own:
    """A user's `f(rows, validation) -> precision`.

    Attributes:
        traces: Whether it is a JAX function, once `examine` has found out.
        examined: What the first replicate gave, so that it is not computed twice.
    """

    draws: Draws
    function: Callable[..., Any]
    traces: bool = False
    examined: dict[int, Any] = field(default_factory=dict)

    def shape(self, replicates: int) -> Shape:
        """Its needs are unknown, and are taken to be those of a dense solver."""
        n, p = self.draws.n, self.draws.p
        return shape_of(Settings("glasso"), replicates, p, n, rows=2 * n)._replace(uniform=True)

    def examine(self, run: Chunk) -> None:
        """A JAX function is one that can be traced to a matrix.

        Tracing may upset another function, so it is tried only on one that is jitted, returns a
        JAX array, or cannot take NumPy's.
        """
        if not isinstance(getattr(self.function, "given", None), jax.stages.Wrapped):
            drawn = self.draws.rows(run, np.arange(run.plan.size))
            if 0 not in drawn.causes:
                self.examined[0] = self._call(devices.fetch(drawn.data)[0])
                if not isinstance(self.examined[0], Array | ReplicateError):
                    return
        table = jax.ShapeDtypeStruct((self.draws.n, self.draws.p), run.plan.dtype)
        with suppress(Exception):
            result = jax.eval_shape(lambda *rows: self._traced(*rows), table, table)
            self.traces = result.shape == (self.draws.p,) * 2 and result.dtype.kind == "f"

    def _traced(self, *rows: Array) -> Array | None:
        result = self.function(*rows)
        return result if isinstance(result, Array) else None

    def _call(self, rows: Any) -> Any:
        try:
            return guard.call(METHOD, self.function, *rows)
        except ReplicateError as error:
            return error

    def __call__(self, run: Chunk, replicates: Labels) -> Estimates:
        drawn = self.draws.rows(run, replicates)
        run, p = sound(run, drawn), self.draws.p
        if self.traces and run.active.any():
            # An error on the device names no replicate, so then they are taken one by one.
            with suppress(jax.errors.JaxRuntimeError):
                estimates, finite = replace(run, lasting=False)(_apply, self.function, drawn.data)
                failed = np.flatnonzero(run.active & ~finite).tolist()
                drawn.causes.update(dict.fromkeys(failed, guard.not_finite(METHOD)))
                return Estimates(drawn, estimates)
        estimates, rows = np.zeros((run.plan.size, p, p)), devices.fetch(drawn.data)
        for place in np.flatnonzero(run.active).tolist():
            known = replicates[place] in self.examined
            result = self.examined.pop(replicates[place]) if known else self._call(rows[place])
            try:
                if isinstance(result, ReplicateError):
                    raise result
                estimates[place] = guard.checked(METHOD, result, (p, p))
            except ReplicateError as error:
                drawn.causes[place] = str(error)
        return Estimates(drawn, estimates)
