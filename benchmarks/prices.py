"""List prices in us-east-1, in dollars, with no free tier."""

from collections.abc import Mapping

MILLION = 1_000_000
GIB = 1024**3
# By the names under which the double counts them.
UNIT_PRICES = {
    "sqs_request": 0.40 / MILLION,
    "sqs_fifo_request": 0.50 / MILLION,
    "read_unit": 0.125 / MILLION,
    "write_unit": 0.625 / MILLION,
    "index_write_unit": 0.625 / MILLION,
    "s3_put_or_list": 5 / MILLION,
    "s3_get": 0.40 / MILLION,
}
ARM_GB_SECOND = 0.0000133334
INVOCATION = 0.20 / MILLION
LOG_GIB = 0.50
# For a month each.
METRIC = 0.30
ALARM = 0.10
DASHBOARD = 3.00
KMS_KEY = 1.00

_MB_FOR_A_CORE = 1769


def of_units(units: Mapping[str, float], *prefixes: str) -> float:
    return sum(
        price * units.get(name, 0) for name, price in UNIT_PRICES.items() if name.startswith(prefixes or "")
    )


def of_invocation(memory_mb: int, seconds: float, cpu_seconds: float) -> float:
    """A function gets a core in proportion to its memory, so its CPU time is stretched to match."""
    stretched = cpu_seconds * max(0, _MB_FOR_A_CORE / memory_mb - 1)
    return INVOCATION + (seconds + stretched) * memory_mb / 1024 * ARM_GB_SECOND


def of_logs(size_bytes: float) -> float:
    return size_bytes / GIB * LOG_GIB
