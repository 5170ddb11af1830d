"""Powertools' batch processor, with no Redriver code. The queue's redrive policy moves a failed record."""

import os
from urllib.request import urlopen

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord

processor = BatchProcessor(event_type=EventType.SQS)


def charge(record: SQSRecord):
    """Raises unless the payment service says yes."""
    urlopen(os.environ["PAYMENTS_URL"], record.body.encode(), timeout=30).close()


def lambda_handler(event, context):
    # Lambda deletes the whole batch unless this is returned and the event source has ReportBatchItemFailures.
    return process_partial_response(event=event, record_handler=charge, processor=processor, context=context)
