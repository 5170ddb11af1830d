"""Use cases. The order of side effects lives here."""
