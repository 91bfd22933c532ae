"""Conversion between users' containers and the float arrays that the solvers take."""
