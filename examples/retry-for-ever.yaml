# Retry for ever, every 30 s. On a standard queue a waiting message blocks no newer one.
# A MappingError still parks: add a rule with `then: retry` to change that.
version: 1
interfaces:
  stock:
    retry_queue: stock-retry
    source_queue: stock
    max_retries: unlimited
    backoff: 30s
