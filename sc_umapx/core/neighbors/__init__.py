"""Nearest neighbors and distances. No other code knows metrics."""
