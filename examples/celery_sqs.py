"""Celery on SQS. The queue's redrive policy moves a failed task. Run: celery -A celery_sqs worker"""

import json
import os
from urllib.request import urlopen

from celery import Celery

app = Celery(broker="sqs://")
app.conf.update(
    task_default_queue="payments",
    broker_transport_options={"predefined_queues": {"payments": {"url": os.environ["QUEUE_URL"]}}},
    # Without either of these two, Celery deletes a task that fails.
    task_acks_late=True,
    task_acks_on_failure_or_timeout=False,
    # A task that waits in a worker's buffer uses up its visibility timeout.
    worker_prefetch_multiplier=1,
)


@app.task(name="tasks.charge", autoretry_for=(ConnectionError,), max_retries=1, default_retry_delay=0)
def charge(order, card):
    """Raises unless the payment service says yes."""
    payment = json.dumps({"order": order, "card": card}).encode()
    urlopen(os.environ["PAYMENTS_URL"], payment, timeout=30).close()
