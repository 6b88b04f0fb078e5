"""Host: `fit` and `fit_covariance`, which put the other layers together."""
