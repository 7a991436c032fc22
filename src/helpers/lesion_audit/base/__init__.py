"""Errors, progress, caching and the privacy rule."""
