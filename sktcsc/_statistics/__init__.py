"""Statistics of samples that more than one estimator or stage uses."""
