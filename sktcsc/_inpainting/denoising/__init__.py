"""Removing noise: impulses, intensity-dependent variance, and stationary Gaussian noise."""
