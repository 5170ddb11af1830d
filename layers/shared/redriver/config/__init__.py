"""Validated settings: the configuration file and the environment."""
