"""A Lambda that answers tracked requests, forwards its failures and skips duplicate redrives.

It reads REDRIVER_RECEIPTS_QUEUE, RETRY_QUEUE, REPLY_QUEUE and IDEMPOTENCY_TABLE (a DynamoDB table with the
partition key `id`). Its event source needs ReportBatchItemFailures.
"""

import json
import os

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from aws_lambda_powertools.utilities.idempotency import (
    DynamoDBPersistenceLayer,
    IdempotencyConfig,
    idempotent_function,
)
from aws_lambda_powertools.utilities.idempotency.exceptions import IdempotencyAlreadyInProgressError

from redriver.sdk import Tracker, forward_failure, redrive_key, step

STOCK = {"bolt": 100, "nut": 0}

tracker = Tracker("orders")
processor = BatchProcessor(event_type=EventType.SQS)
# A duplicate can wait on the source queue for as long as SQS keeps it.
idempotency = IdempotencyConfig(expires_after_seconds=14 * 24 * 3600)


def reserve(record: SQSRecord):
    with step("mapping"):
        sku, quantity = record.json_body["sku"], int(record.json_body["quantity"])
    with step("erp call"):
        if STOCK.get(sku, 0) < quantity:
            raise RuntimeError(f"{sku} is out of stock")
        STOCK[sku] -= quantity
    tracker.reply(record, os.environ["REPLY_QUEUE"], json.dumps({"reserved": quantity}))


# A failure must leave this function as an exception. Forwarded in here, it would be recorded as done.
@idempotent_function(
    data_keyword_argument="key",
    persistence_store=DynamoDBPersistenceLayer(table_name=os.environ["IDEMPOTENCY_TABLE"]),
    config=idempotency,
    key_prefix="orders",
)
def reserve_once(record: SQSRecord, *, key: str):
    reserve(record)


@tracker.consumer
def handle(record: SQSRecord):
    try:
        if key := redrive_key(record):
            reserve_once(record, key=key)
        else:
            reserve(record)
    except IdempotencyAlreadyInProgressError:
        # Its duplicate is running now. Forwarded, this one could return under a new stamp and run too.
        raise
    except Exception as error:
        forward_failure(record, error, retry_queue=os.environ["RETRY_QUEUE"])


@tracker.flushing
def lambda_handler(event, context):
    idempotency.register_lambda_context(context)
    return process_partial_response(event=event, record_handler=handle, processor=processor, context=context)
