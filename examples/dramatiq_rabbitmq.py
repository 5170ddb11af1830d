"""Dramatiq on RabbitMQ. A task that is out of retries goes to QUEUE.XQ. Run: dramatiq dramatiq_rabbitmq"""

import json
import os
from urllib.request import urlopen

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

QUEUE = os.environ.get("QUEUE", "payments")

dramatiq.set_broker(RabbitmqBroker(url=os.environ["BROKER_URL"], confirm_delivery=True))


# Only a retry of Dramatiq's own writes the error on the message.
@dramatiq.actor(actor_name="tasks.charge", queue_name=QUEUE, max_retries=1, min_backoff=100)
def charge(order, card):
    """Raises unless the payment service says yes."""
    payment = json.dumps({"order": order, "card": card}).encode()
    urlopen(os.environ["PAYMENTS_URL"], payment, timeout=30).close()
