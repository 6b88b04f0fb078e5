"""Pure JAX: one file per estimator."""
