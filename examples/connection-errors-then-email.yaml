# Retry only connection errors, three times, then e-mail. Any other failure parks, and mails, at once.
version: 1
interfaces:
  orders:
    retry_queue: orders-retry
    source_queue: orders
    rules:
      - {name: connection, when: {ErrorType: ["Connection*", TimeoutError]}, then: retry, max_retries: 3}
    otherwise: park
    alert: {subject: "{count} orders need attention", recipients: [orders-team@example.com]}
