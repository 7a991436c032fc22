"""A predictions table in, estimates out. Knows nothing of files or studies."""
