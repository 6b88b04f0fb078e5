"""Matrix products, at the precision that the optimality conditions need.

Left to its default, a float32 product keeps 10 bits on an H100 and 7 on a TPU, which no test on a
CPU can see. Every product in the package goes through this file.
"""

import jax.numpy as jnp
from jax import Array, lax

PRECISION = lax.Precision.HIGHEST


def matmul(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision=PRECISION)


def einsum(subscripts: str, *operands: Array) -> Array:
    return jnp.einsum(subscripts, *operands, precision=PRECISION)
