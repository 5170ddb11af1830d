"""A plain boto3 program that sends a tracked request, and prints the replies that are waiting.

REDRIVER_RECEIPTS_QUEUE=... REDRIVER_BUCKET=... REQUEST_QUEUE=orders REPLY_QUEUE_URL=... \\
    python tracked_requester.py
"""

import json
import os

import boto3

from redriver.sdk import Tracker

tracker = Tracker("orders")


@tracker.reply_consumer
def on_reply(message):
    print("reply", message["Body"])


def take_replies(sqs, url):
    # Without its attributes, a reply's receipt would go under the wrong id.
    found = sqs.receive_message(
        QueueUrl=url, MaxNumberOfMessages=10, WaitTimeSeconds=5, MessageAttributeNames=["All"]
    )
    for message in found.get("Messages", []):
        on_reply(message)
        sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])


if __name__ == "__main__":
    order = json.dumps({"sku": "bolt", "quantity": 1})
    print("sent", tracker.send(os.environ["REQUEST_QUEUE"], order, business_id="PO-1001", keep_copy=True))
    take_replies(boto3.client("sqs"), os.environ["REPLY_QUEUE_URL"])
