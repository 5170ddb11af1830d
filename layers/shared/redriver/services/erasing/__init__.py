"""Erasing messages from the table, the bucket and the archive."""
