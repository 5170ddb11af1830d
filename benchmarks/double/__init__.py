"""A fast stand-in for the AWS calls that Redriver makes. `benchmarks.fast_aws` starts and drives it.

It keeps conditions, transactions, indexes, visibility and FIFO order, and counts what AWS would bill.
It has no throttling, index lag or conflicts between transactions in flight, and checks few limits.
"""
