"""What the penalty search needs from an estimator, and what an estimator is built from."""

from typing import Any, NamedTuple, Protocol

from jax import Array, sharding

from sgm_jax.solver.columns import Matrix
from sgm_jax.solver.covariance import Covariance
from sgm_jax.solver.solution import Report


class Problem(Protocol):
    """One stage of one estimator on one fold, as a function of its penalty. A pytree."""

    def lambda_max(self) -> Array:
        """The smallest penalty that gives the empty graph."""

    def start(self) -> Any:
        """The solver's state at the empty graph."""

    def solve(self, state: Any, lam: Array, tol: Array, max_steps: int) -> tuple[Any, Report]: ...

    def loss(self, state: Any) -> Array:
        """(p,) Each column's part of the method's own loss on the held-out rows."""

    def estimate(self, state: Any) -> Matrix: ...


class Fold(NamedTuple):
    """The covariances to fit and to score on. In a `Sample` every field has an axis of folds.

    Attributes:
        n: The training rows.
        effective_n: The independent, complete rows that would hold as much information.
        share: The fold's weight in the held-out loss. Those of a `Sample` add up to 1, or are 0.
    """

    train: Covariance
    held_out: Covariance
    n: Array
    effective_n: Array
    share: Array


class Layout(NamedTuple):
    """The static shapes of a solve.

    Attributes:
        width: The most nonzeros in a sparse column, or None if all is dense.
        working_sets: Independent columns are solved on working sets, not densely.
        capacity: The blocks of the covariance that the pattern of (2.1) may need.
        growth: If not 0, that pattern may outgrow the pilot's, in `4**growth` times its room.
        least_blocks: The least capacity for each column.
        mesh: The devices that share a working set's columns, or None.
    """

    width: int | None = None
    working_sets: bool = False
    capacity: int | None = None
    growth: int = 0
    least_blocks: int = 1
    mesh: sharding.Mesh | None = None
