"""Pure JAX: fold covariances, criteria and the penalty search that all methods share."""
