"""What the penalty search needs from an estimator."""

from typing import Any, NamedTuple, Protocol

from jax import Array, sharding

from sgm_jax.solver.columns import Matrix
from sgm_jax.solver.covariance import Covariance
from sgm_jax.solver.solution import Report


class Path(Protocol):
    """One stage of one estimator on one sample, as a function of its penalty. A pytree."""

    def top(self) -> Array:
        """The smallest penalty that gives the empty graph."""

    def start(self) -> Any:
        """The solver's state at the empty graph."""

    def solve(self, state: Any, lam: Array, tol: Array, max_steps: int) -> tuple[Any, Report]: ...

    def loss(self, state: Any) -> Array:
        """The method's own loss on the held-out sample: each column's, if it is a sum of those."""

    def estimate(self, state: Any) -> Matrix: ...


class Fold(NamedTuple):
    """What a path is built from.

    Attributes:
        train: The covariance to fit, with its ridge.
        held_out: The covariance to score on.
        prior: A (p, p) factor on each entry's penalty, or None.
    """

    train: Covariance
    held_out: Covariance
    prior: Array | None


class Adaptation(NamedTuple):
    """The second stage's weights are `(|pilot| + offset) ** -power`."""

    pilot: Matrix
    offset: Array
    power: Array


class Layout(NamedTuple):
    """The static shapes of a solve.

    Attributes:
        width: The slots of a column, in a working set or in `descend_on_slots`. None is dense.
        capacity: The blocks of the second stage's pattern. None solves densely.
        mesh: The devices that share a working set's columns, or None.
    """

    width: int | None = None
    capacity: int | None = None
    mesh: sharding.Mesh | None = None
