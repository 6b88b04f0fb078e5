"""Host: checks, cleaning and folds for one replicate, in float64."""
