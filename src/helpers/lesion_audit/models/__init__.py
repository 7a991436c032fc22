"""A cohort in, a predictions table out, without torch."""
