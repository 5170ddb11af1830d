"""The embedded AWS and the demo. Needs the extra `local`."""
