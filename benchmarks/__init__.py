"""Measurements. Each prints its figures, and compares only within one run."""
