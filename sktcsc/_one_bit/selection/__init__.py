"""Model selection on held-out entries."""
