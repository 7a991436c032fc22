"""A study file in, a cohort out."""
