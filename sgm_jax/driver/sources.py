"""From the user's rows or covariances to chunks on the devices, and on to results."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sgm_jax.data.cleaning import Facts, clean_covariances, clean_rows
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
from sgm_jax.tuning.folds import TRAIN, UNUSED, Recipe, Sample

ALIGNMENT = 64
INDEFINITE = "a covariance was not positive semidefinite; its negative eigenvalues are set to 0"


class Source(Protocol):
    """Replicates on the host."""

    @property
    def shape(self) -> Shape: ...

    def read(self, member: int, plan: Plan) -> tuple[tuple[NDArray[Any], ...], Facts]:
        """One replicate's arrays. Raises a `ValueError` if it cannot be fitted."""

    def prepare(self, plan: Plan, active: Mask, arrays: Any, missing: bool) -> tuple[Sample, bool]:
        """The chunk's sample, and whether its covariances might be indefinite."""


def _from_rows(recipe: Recipe, _: None, rows: Any, roles: Any) -> Sample:
    return folds.from_rows(rows, roles, recipe)


@dataclass(frozen=True)
class Rows:
    """Tables. `split` gives a member's roles, over its rows and then its validation rows."""

    shape: Shape
    names: Sequence[Hashable]
    settings: Settings
    tables: Callable[[int], tuple[Any, Any]]
    split: Callable[[int], Roles]

    def _recipe(self, plan: Plan, missing: bool) -> Recipe:
        settings, separate = self.settings, self.shape.folds == 1
        return Recipe(
            settings.standardize, settings.transform, settings.robust, separate, missing, plan.form
        )

    def read(self, member: int, plan: Plan) -> tuple[tuple[NDArray[Any], ...], Facts]:
        rows, usable, facts = clean_rows(
            *self.tables(member), self.names, self._recipe(plan, False)
        )
        roles = np.where(usable, self.split(member), UNUSED).astype(np.int8)
        if (fewest := np.sum(roles == TRAIN, axis=1).min()) < 2:
            raise ValueError(f"too few rows: a fold has {fewest} to train on, and needs at least 2")
        if idle := self.shape.folds - len(roles):
            if idle < 0:
                raise ValueError(f"it has more splits than the longest replicate, {len(roles) - 1}")
            roles = np.pad(roles, ((0, idle), (0, 0)), mode="edge")
        if spare := self.shape.rows - len(rows):
            rows, roles = np.pad(rows, ((0, spare), (0, 0))), np.pad(roles, ((0, 0), (0, spare)))
        return (rows, roles), facts

    def prepare(self, plan: Plan, active: Mask, arrays: Any, missing: bool) -> tuple[Sample, bool]:
        recipe = self._recipe(plan, missing)
        sample = devices.launch(
            plan, _from_rows, recipe, None, active, *devices.place(plan, arrays)
        )
        return sample, plan.form and (missing or recipe.transform in ("spearman", "kendall"))


@dataclass(frozen=True)
class Covariances:
    shape: Shape
    names: Sequence[Hashable]
    settings: Settings
    matrices: Callable[[int], tuple[Any, Any]]
    n: Floats

    def read(self, member: int, plan: Plan) -> tuple[tuple[NDArray[Any], ...], Facts]:
        n, standardize = self.n[member], self.settings.standardize
        *matrices, facts = clean_covariances(*self.matrices(member), n, self.names, standardize)
        return (*(matrix[None] for matrix in matrices), np.array([n])), facts

    def prepare(self, plan: Plan, active: Mask, arrays: Any, missing: bool) -> tuple[Sample, bool]:
        train, held_out, n = arrays
        share, scale = np.ones_like(n), np.ones((plan.size, self.shape.p))
        parts = DenseCovariance(train), DenseCovariance(held_out), n, share, scale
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
        stacked: list[NDArray[Any]] = []
        for place in range(wanted.sum()):
            try:
                arrays, facts[place] = self.source.read(members[place], plan)
            except ValueError as error:
                results[place] = refused(self.source.shape.p, str(error))
                continue
            stacked = stacked or [_buffer(plan, array) for array in arrays]
            for buffer, array in zip(stacked, arrays, strict=True):
                buffer[place] = array
        if facts:
            results |= self._solve(plan, members, stacked, facts)
        return [results[place] for place in sorted(results)]

    def _solve(
        self, plan: Plan, members: Members, stacked: list[NDArray[Any]], facts: dict[int, Facts]
    ) -> dict[int, Member]:
        active = np.zeros(plan.size, bool)
        log_units = np.zeros((plan.size, self.source.shape.p))
        for place, known in facts.items():
            log_units[place] = np.log(known.scale)
            active[place] = True
        if not plan.in_turn:
            # Under `vmap` an idle member is solved too, so it must be harmless.
            for buffer in stacked:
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
        chunk = Chunk(self.settings, plan, sample, members, active, prior)
        return collect(chunk, chunk.solve(log_units), facts)


def _buffer(plan: Plan, like: NDArray[Any]) -> NDArray[Any]:
    """Zeros for a chunk of such arrays, aligned so that a CPU device needs no copy of them."""
    dtype = np.dtype(plan.dtype if like.dtype.kind == "f" else like.dtype)
    size = plan.size * like.size * dtype.itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(-1, *like.shape)
