"""Pure JAX: covariance operators, the FISTA loop, working sets and the derivative rule."""
