"""Analyses of saved logs."""
