"""Estimates in; findings, figures and pages out."""
