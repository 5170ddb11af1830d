"""Adapters for direct targets. Native errors stop here."""
