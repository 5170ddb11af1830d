"""A plain boto3 consumer. It empties the source queue, forwarding what fails, and exits.

SOURCE_QUEUE_URL=... RETRY_QUEUE=orders-retry python consumer_boto3.py
"""

import json
import logging
import os

import boto3

from redriver.sdk import ForwardError, forward_failure, step

STOCK = {"bolt": 100, "nut": 0}


def handle(message):
    with step("mapping"):
        order = json.loads(message["Body"])
        sku, quantity = order["sku"], int(order["quantity"])
    with step("erp call"):
        if STOCK.get(sku, 0) < quantity:
            raise RuntimeError(f"{sku} is out of stock")


def consume(sqs, source_url, retry_queue):
    while messages := receive(sqs, source_url):
        for message in messages:
            try:
                handle(message)
            except Exception as error:
                try:
                    forward_failure(message, error, retry_queue=retry_queue, client=sqs)
                except ForwardError as fault:
                    # Not deleted, so SQS delivers it again. Stopping here keeps a FIFO group in order.
                    logging.warning("%s", fault)
                    break
            sqs.delete_message(QueueUrl=source_url, ReceiptHandle=message["ReceiptHandle"])


def receive(sqs, source_url):
    return sqs.receive_message(
        QueueUrl=source_url,
        MaxNumberOfMessages=10,
        WaitTimeSeconds=5,
        # SQS sends only the attributes asked for, and what was not received cannot be forwarded.
        MessageAttributeNames=["All"],
        MessageSystemAttributeNames=["All"],
    ).get("Messages", [])


if __name__ == "__main__":
    consume(boto3.client("sqs"), os.environ["SOURCE_QUEUE_URL"], os.environ["RETRY_QUEUE"])
