"""One working set's columns, shared among devices."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from sgm_jax.solver.column_lassos import ColumnLassos
from sgm_jax.solver.solution import Report
from sgm_jax.solver.working_set import WorkingSet, minimise_columns


def minimise_shared_columns(
    mesh: Mesh | None,
    problem: ColumnLassos,
    lam: Array,
    state: WorkingSet,
    tol: Array,
    max_steps: int,
) -> tuple[WorkingSet, Report]:
    """`minimise_columns`, on every device of the mesh. They exchange nothing until the end."""
    if mesh is None:
        return minimise_columns(problem, lam, state, tol, max_steps)

    def solve(
        problem: ColumnLassos, lam: Array, state: WorkingSet, tol: Array
    ) -> tuple[WorkingSet, Report]:
        state, report = minimise_columns(problem, lam, state, tol, max_steps)
        return state, jax.lax.pmax(report, mesh.axis_names)

    p = len(state.size)
    padded = jnp.minimum(jnp.arange(p + -p % mesh.size), p - 1)
    whole, split = PartitionSpec(), PartitionSpec(mesh.axis_names)
    shared = jax.shard_map(
        solve,
        mesh=mesh,
        in_specs=(whole, whole, split, whole),
        out_specs=(split, whole),
        check_vma=False,
    )
    state, report = shared(problem, lam, jax.tree.map(lambda part: part[padded], state), tol)
    return jax.tree.map(lambda part: part[:p], state), report
