"""Rows of features: codes, pooled codes, and pooled correlations."""
