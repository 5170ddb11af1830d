"""The `redriver` command."""
