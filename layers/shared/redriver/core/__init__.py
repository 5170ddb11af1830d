"""Pure decisions and data: no I/O, clock or environment."""
