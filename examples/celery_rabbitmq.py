"""Celery on RabbitMQ. The broker dead-letters a failed task. Run: celery -A celery_rabbitmq worker"""

import json
import os
from urllib.request import urlopen

from celery import Celery
from kombu import Exchange, Queue

QUEUE = os.environ.get("QUEUE", "payments")
ARGUMENTS = {
    "x-queue-type": "quorum",
    # Declare that queue first, or the broker drops what it dead-letters.
    "x-dead-letter-exchange": "",
    "x-dead-letter-routing-key": f"{QUEUE}.retry",
    # Celery puts back a task that ran out of time, again and again. This ends the loop.
    "x-delivery-limit": 1,
}

app = Celery(broker=os.environ["BROKER_URL"])
app.conf.update(
    task_queues=[Queue(QUEUE, Exchange("tasks", "topic"), f"{QUEUE}.#", queue_arguments=ARGUMENTS)],
    task_default_queue=QUEUE,
    task_routes={"tasks.charge": {"queue": QUEUE, "routing_key": f"{QUEUE}.charge"}},
    broker_transport_options={"confirm_publish": True},
    # Without either of these two, Celery deletes a task that fails.
    task_acks_late=True,
    task_acks_on_failure_or_timeout=False,
)


@app.task(name="tasks.charge", autoretry_for=(ConnectionError,), max_retries=1, default_retry_delay=0)
def charge(order, card):
    """Raises unless the payment service says yes."""
    payment = json.dumps({"order": order, "card": card}).encode()
    urlopen(os.environ["PAYMENTS_URL"], payment, timeout=30).close()
