"""What a gradient costs, beside the solve that it differentiates."""

from functools import partial

import jax
import jax.numpy as jnp

from bench import problems
from bench.timing import Report, describe_machine, timed
from sgm_jax import dtrace_loss, sgm


def loss(width: int | None, validation: jax.Array, cov: jax.Array, lams: jax.Array) -> jax.Array:
    return dtrace_loss(sgm(cov, 400, lams[0], lams[1], width=width).precision, validation)


def main() -> None:
    describe_machine()
    report = Report()
    for p, width in ((100, None), (500, None), (500, 128)):
        for model in (1, 4):
            cov, validation, _ = (
                jnp.asarray(part[0]) for part in problems.replicates(model, 400, p, 1)
            )
            inputs = validation, cov, jnp.array([0.1, 0.004])
            value = jax.jit(partial(loss, width))
            both = jax.jit(jax.value_and_grad(partial(loss, width), argnums=(1, 2)))
            forward, backward = (timed(partial(call, *inputs), 7) for call in (value, both))
            assert jnp.isfinite(backward.result[1][0]).all()
            report.add(
                {
                    "model": model,
                    "p": p,
                    "width": width,
                    "value (ms)": 1e3 * forward.warm,
                    "value and gradient (ms)": 1e3 * backward.warm,
                    "ratio": backward.warm / forward.warm,
                }
            )


if __name__ == "__main__":
    main()
