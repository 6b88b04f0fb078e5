"""Pure JAX: folds, criteria, the search, and `select.py`, which is the tuned estimator."""
