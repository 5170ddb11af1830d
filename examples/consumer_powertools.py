"""A Lambda consumer on Powertools' batch processor. Its event source needs ReportBatchItemFailures."""

import os

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord

from redriver.sdk import forward_failures, step

STOCK = {"bolt": 100, "nut": 0}

processor = BatchProcessor(event_type=EventType.SQS)


@forward_failures(os.environ["RETRY_QUEUE"])
def handle(record: SQSRecord):
    with step("mapping"):
        sku, quantity = record.json_body["sku"], int(record.json_body["quantity"])
    with step("erp call"):
        if STOCK.get(sku, 0) < quantity:
            raise RuntimeError(f"{sku} is out of stock")


def lambda_handler(event, context):
    return process_partial_response(event=event, record_handler=handle, processor=processor, context=context)
