"""Retries, parks and replays failed queue messages. The public Python API is `redriver.sdk`."""
