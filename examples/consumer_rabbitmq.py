"""A pika consumer. It forwards what fails, and runs until it is stopped or a failure cannot be forwarded.

AMQP_URL=amqps://user:password@host/ SOURCE_QUEUE=orders RETRY_QUEUE=orders.retry python consumer_rabbitmq.py
"""

import json
import logging
import os
import sys
import threading

import pika

from redriver.sdk import ForwardError, forward_failures, step

STOCK = {"bolt": 100, "nut": 0}
BROKER = pika.URLParameters(os.environ["AMQP_URL"])


@forward_failures(os.environ["RETRY_QUEUE"], client=BROKER)
def handle(method, properties, body):
    """With `method` among the arguments, a retry has the routing key that this delivery had."""
    with step("mapping"):
        order = json.loads(body)
        sku, quantity = order["sku"], int(order["quantity"])
    with step("erp call"):
        if STOCK.get(sku, 0) < quantity:
            raise RuntimeError(f"{sku} is out of stock")


def consume(source_queue):
    stopped = threading.Event()

    def on_message(channel, method, properties, body):
        try:
            handle(method, properties, body)
        except ForwardError as fault:
            # Not acknowledged, so the broker keeps it. Requeueing in a loop would use up a quorum
            # queue's delivery limit within moments.
            logging.error("%s", fault)
            stopped.set()
        else:
            channel.basic_ack(method.delivery_tag)

    with pika.Connection(BROKER, on_close_callback=lambda *_: stopped.set()) as connection:
        channel = connection.channel()
        channel.basic_qos(prefetch_count=10)
        channel.basic_consume(source_queue, on_message)
        stopped.wait()


if __name__ == "__main__":
    consume(os.environ["SOURCE_QUEUE"])
    sys.exit(1)
