"""From the user's rows or covariances to chunks on the devices, and on to results."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sgm_jax.data.cleaning import Cleaned, Facts, clean_rows
from sgm_jax.data.covariances import clean_covariances
from sgm_jax.data.covariates import Covariates
from sgm_jax.data.inputs import Floats
from sgm_jax.data.splits import Roles
from sgm_jax.driver import devices
from sgm_jax.driver.batch import Members
from sgm_jax.driver.chunk import Chunk, Mask
from sgm_jax.driver.member import Member, collect, refused
from sgm_jax.driver.plan import Plan, Shape
from sgm_jax.driver.settings import Settings
from sgm_jax.solver.covariance import DenseCovariance
from sgm_jax.tuning import folds
from sgm_jax.tuning.folds import TRAIN, Recipe, Sample, Table

ALIGNMENT = 64
INDEFINITE = "a covariance was not positive semidefinite; its negative eigenvalues are set to 0"


class Source(Protocol):
    """Replicates on the host."""

    @property
    def shape(self) -> Shape: ...

    def read(self, member: int, plan: Plan) -> tuple[tuple[Any, ...], Facts]:
        """One replicate's arrays. Raises a `ValueError` if it cannot be fitted."""

    def prepare(self, plan: Plan, active: Mask, arrays: Any, missing: bool) -> tuple[Sample, bool]:
        """The chunk's sample, and whether its covariances might be indefinite."""


def _from_rows(recipe: Recipe, _: None, table: Table) -> Sample:
    return folds.from_rows(table, recipe)


def _recipe(settings: Settings) -> Recipe:
    return Recipe(bool(settings.standardize), settings.transform, settings.robust)


@dataclass(frozen=True)
class Rows:
    """Tables.

    Attributes:
        tables: A member's data and any validation table, and the covariates of each.
        split: A member's roles, over the rows that cleaning kept.
    """

    shape: Shape
    names: Sequence[Hashable]
    settings: Settings
    tables: Callable[[int], tuple[Sequence[Any], Sequence[Covariates | None]]]
    split: Callable[[int, Cleaned], Roles]

    def read(self, member: int, plan: Plan) -> tuple[tuple[Any, ...], Facts]:
        recipe = _recipe(self.settings)._replace(form=plan.form)
        table = clean_rows(*self.tables(member), self.names, recipe, self.settings.tunes)
        roles, facts, design = self.split(member, table), table.facts, table.design
        if (fewest := np.sum(roles == TRAIN, axis=1).min()) < 2:
            raise ValueError(f"too few rows: a fold has {fewest} to train on, and needs at least 2")
        if idle := self.shape.folds - len(roles):
            if idle < 0:
                raise ValueError(f"it has more splits than the longest replicate, {len(roles) - 1}")
            roles = np.pad(roles, ((0, idle), (0, 0)), mode="edge")
        rows, spare = table.rows, ((0, self.shape.rows - len(table.rows)), (0, 0))
        if spare[0][1]:
            rows, roles = np.pad(rows, spare), np.pad(roles, spare[::-1])
        if design is not None:
            design = np.pad(design, ((0, self.shape.rows - len(design)), (0, 0)))
        information = np.array(facts.effective_n / facts.n)
        return (rows, roles, design, table.lacking, information), facts

    def prepare(self, plan: Plan, active: Mask, arrays: Any, missing: bool) -> tuple[Sample, bool]:
        recipe = _recipe(self.settings)._replace(
            separate=self.shape.folds == 1, missing=missing and plan.form, form=plan.form
        )
        table = Table._make(devices.place(plan, arrays))
        sample = devices.launch(plan, _from_rows, recipe, None, active, table)
        return sample, recipe.missing or recipe.transform in ("spearman", "kendall")


@dataclass(frozen=True)
class Covariances:
    shape: Shape
    names: Sequence[Hashable]
    settings: Settings
    matrices: Callable[[int], tuple[Any, Any]]
    n: Floats

    def read(self, member: int, plan: Plan) -> tuple[tuple[Any, ...], Facts]:
        n, recipe = self.n[member], _recipe(self.settings)
        *matrices, facts = clean_covariances(*self.matrices(member), n, self.names, recipe)
        return (*(matrix[None] for matrix in matrices), np.array([n])), facts

    def prepare(self, plan: Plan, active: Mask, arrays: Any, missing: bool) -> tuple[Sample, bool]:
        train, held_out, n = arrays
        share, scale = np.ones_like(n), np.ones((plan.size, self.shape.p))
        parts = DenseCovariance(train), DenseCovariance(held_out), n, n, share, scale
        return Sample._make(devices.place(plan, parts)), True


@dataclass(frozen=True)
class FitJob:
    """Fits one chunk. A member that cannot be fitted is marked, and the rest go on."""

    source: Source
    settings: Settings
    prior: Floats | None

    def __call__(self, plan: Plan, members: Members, wanted: Mask) -> list[Member]:
        results: dict[int, Member] = {}
        facts: dict[int, Facts] = {}
        read: dict[int, tuple[Any, ...]] = {}
        for place in range(wanted.sum()):
            try:
                read[place], facts[place] = self.source.read(members[place], plan)
            except ValueError as error:
                results[place] = refused(self.source.shape.p, str(error))
        if facts:
            stacked = [_stack(plan, list(read), each) for each in zip(*read.values(), strict=True)]
            read.clear()
            results |= self._solve(plan, members, stacked, facts)
        return [results[place] for place in sorted(results)]

    def _solve(
        self, plan: Plan, members: Members, stacked: list[Any], facts: dict[int, Facts]
    ) -> dict[int, Member]:
        active, evidence = np.zeros((2, plan.size), bool)
        log_units = np.zeros((plan.size, self.source.shape.p))
        for place, known in facts.items():
            log_units[place] = np.log(known.scale)
            active[place], evidence[place] = True, known.evidence
        if not plan.in_turn:
            # Under `vmap` an idle member is solved too, so it must be harmless.
            for buffer in (buffer for buffer in stacked if buffer is not None):
                buffer[~active] = buffer[active.argmax()]
        missing = any(known.missing for known in facts.values())
        sample, doubtful = self.source.prepare(plan, active, stacked, missing)
        if doubtful:
            sound = devices.fetch(devices.apply(plan, folds.is_semidefinite, active, sample))
            if (indefinite := active & ~sound).any():
                clipped = devices.apply(plan, folds.clip_eigenvalues, indefinite, sample)
                sample = devices.merge(plan, indefinite, clipped, sample)
            # Rank correlations are often a little indefinite, and that is no news.
            for place in np.flatnonzero(indefinite & (self.settings.transform is None)).tolist():
                facts[place] = facts[place]._replace(notes=(*facts[place].notes, INDEFINITE))
        prior = devices.place(plan, self.prior, shared=True)
        chunk = Chunk(self.settings, plan, sample, members, active, prior, evidence)
        return collect(chunk, chunk.solve(log_units), facts)


def _stack(plan: Plan, places: list[int], arrays: tuple[Any, ...]) -> NDArray[Any] | None:
    """A chunk of these arrays, padded with zeros, and aligned so that a CPU needs no copy of it."""
    if arrays[0] is None:
        return None
    shape = plan.size, *map(max, zip(*(array.shape for array in arrays), strict=True))
    dtype = np.dtype(plan.dtype if arrays[0].dtype.kind == "f" else arrays[0].dtype)
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    chunk = memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)
    for place, array in zip(places, arrays, strict=True):
        corner: Any = (place, *map(slice, array.shape))
        chunk[corner] = array
    return chunk
