"""Failures as other systems write them, made from their documentation and source, not captured."""

import base64
import json
from dataclasses import dataclass, field

ORDER = '{"order":"A-1","total":1.10,"note":"caf\\u00e9"}'
ORDERS_ARN = "arn:aws:sqs:eu-west-1:123456789012:orders"
FUNCTION = "arn:aws:lambda:eu-west-1:123456789012:function:orders"
TOPIC = "arn:aws:sns:eu-west-1:123456789012:sales"
CALL = json.dumps([["A-1"], {"card": "4111-1111-1111", "pin": 77, "name": "Zoë"}, {"callbacks": None}])
PIPE = "arn:aws:pipes:eu-west-1:123456789012:pipe/orders"
EVENT = f'{{"version":"0","id":"event-1","detail-type":"Placed","source":"shop","detail":{ORDER}}}'
POINTER = '["software.amazon.payloadoffloading.PayloadS3Pointer",{"s3BucketName":"big","s3Key":"k/1"}]'


@dataclass(frozen=True)
class Sample:
    dialect: str
    body: str
    attributes: dict = field(default_factory=dict)
    error_type: str | None = None
    error_text: str | None = None
    count: str | None = None
    origin: str | None = None
    identity: str | None = None
    goes_back: str | None = None
    """Where that is not the body."""


def record(payload=ORDER, request="request-1", condition="RetriesExhausted", **more):
    context = {
        "requestId": request,
        "functionArn": f"{FUNCTION}:$LATEST",
        "condition": condition,
        "approximateInvokeCount": 3,
    }
    text = json.dumps(
        {
            "version": "1.0",
            "timestamp": "2026-01-02T03:04:05.678Z",
            "requestContext": context,
            "responseContext": {"statusCode": 200, "functionError": "Unhandled"},
            "responsePayload": {"errorType": "TimeoutError", "errorMessage": "too slow"},
            **more,
        }
    )
    return text if payload is None else f'{text[:-1]}, "requestPayload": {payload}}}'


def sns(message=ORDER, message_id="sns-1", **attributes):
    inner = {name: {"Type": "String", "Value": value} for name, value in attributes.items()}
    envelope = {"Type": "Notification", "MessageId": message_id, "TopicArn": TOPIC, "Message": message}
    return json.dumps(envelope | {"MessageAttributes": inner}, indent=2)


def event(detail):
    head = {"version": "0", "id": "event-1", "detail-type": "Lambda Function Invocation Result - Failure"}
    return f'{json.dumps(head | {"source": "lambda"})[:-1]}, "detail": {detail}}}'


def dead_letter_topic(payload=ORDER, request="request-1"):
    return sns(payload, f"sns-{request}", RequestID=request, ErrorCode="200", ErrorMessage="too slow")


def pipes(batch="KinesisBatchInfo"):
    context = {"partnerResourceArn": PIPE, "condition": "RetryAttemptsExhausted"}
    positions = {"shardId": "shardId-000000000000", "startSequenceNumber": "1", "endSequenceNumber": "1"}
    return json.dumps({"context": context, "version": "1.0", batch: positions})


def rebus(queue="orders", at="1/2/2026 3:04:05 AM +00:00"):
    return {
        "rbs2-msg-id": "rbs-1",
        "rbs2-msg-type": "Shop.PlaceOrder, Shop",
        "rbs2-source-queue": queue,
        "rbs2-error-details": f"{at}: {at}: System.TimeoutException: too slow\r\n   at Shop.Handle()",
    }


def rebus_body(headers, body=ORDER):
    return json.dumps({"headers": headers, "body": base64.b64encode(body.encode()).decode()})


def celery(**more):
    headers = {"lang": "py", "task": "tasks.s3_charge", "id": "task-1", "retries": 2, "argsrepr": "('A-1',)"}
    return headers | {"kwargsrepr": "{'card': '4111-1111...', 'pin': 77}"} | more


def celery_on_sqs(body=CALL, *, encoded=True, **headers):
    properties = {"delivery_info": {"exchange": "", "routing_key": "orders"}, "body_encoding": "base64"}
    inner = base64.b64encode(body if isinstance(body, bytes) else body.encode()).decode()
    text = json.dumps({"body": inner, "headers": celery(**headers), "properties": properties})
    return base64.b64encode(text.encode()).decode() if encoded else text


def dramatiq(traceback):
    args, kwargs, _ = json.loads(CALL)
    call = {"queue_name": "orders", "actor_name": "tasks.s3_charge", "args": args, "kwargs": kwargs}
    return json.dumps(call | {"options": {"retries": 2, "traceback": traceback}, "message_id": "task-1"})


def nservicebus(queue="orders", at="2026-01-02 03:04:05:000006 Z"):
    return {
        "NServiceBus.MessageId": "nsb-1",
        "NServiceBus.FailedQ": queue,
        "NServiceBus.TimeOfFailure": at,
        "NServiceBus.ExceptionInfo.ExceptionType": "System.TimeoutException",
        "NServiceBus.ExceptionInfo.Message": "too slow",
    }


def nservicebus_body(headers, body=ORDER, key=None):
    return json.dumps(
        {"Headers": headers, "Body": base64.b64encode(body.encode()).decode(), "S3BodyKey": key}
    )


def masstransit(address):
    return {"MT-Reason": "fault", "MT-Fault-Message": "too slow", "MT-Fault-InputAddress": address}


def scheduler(target, truncated="false"):
    return {
        **_EVENTBRIDGE,
        "SCHEDULE_ARN": "arn:aws:scheduler:eu-west-1:123456789012:schedule/default/nightly",
        "TARGET_ARN": target,
        "EXECUTION_ID": "run-1",
        "SCHEDULED_TIME": "2026-01-02T03:04:05Z",
        "IS_PAYLOAD_TRUNCATED": truncated,
    }


_EVENTBRIDGE = {
    "ERROR_CODE": "THROTTLING",
    "ERROR_MESSAGE": "too slow",
    "RETRY_ATTEMPTS": "185",
    "EXHAUSTED_RETRY_CONDITION": "MaximumRetryAttempts",
}
_DOTNET = ("System.TimeoutException", "too slow")
_MASSTRANSIT_BODY = json.dumps(
    {"messageId": "mt-1", "messageType": ["urn:message:Order"], "headers": {"MT-Redelivery-Count": 5}}
)
_TRACE = (
    "org.springframework.amqp.rabbit.support.ListenerExecutionFailedException: Failed\n\tat a.B.c(B)\n"
    "Caused by: java.net.SocketTimeoutException: too slow\n\tat d.E.f(E)"
)
SEND_MESSAGE = "arn:aws:scheduler:::aws-sdk:sqs:sendMessage"
_URL = "https://sqs.eu-west-1.amazonaws.com/123456789012/orders"

ON_SQS = {
    "sns": Sample("sns", sns(errorType="Timeout"), {}, "Timeout", origin=TOPIC, identity="sns-1"),
    "lambda-dlq": Sample(
        "lambda-dlq",
        ORDER,
        {"RequestID": "request-1", "ErrorCode": 200, "ErrorMessage": "too slow"},
        error_text="too slow",
        identity="request-1",
    ),
    "lambda-destination": Sample(
        "lambda-destination",
        record(),
        {},
        "TimeoutError",
        "too slow",
        "3",
        f"{FUNCTION}:$LATEST",
        "request-1",
        ORDER,
    ),
    **{
        f"lambda-destination-in-{name}": Sample(
            "lambda-destination",
            body,
            {},
            *("TimeoutError", "too slow", "3", f"{FUNCTION}:$LATEST", "request-1", ORDER),
        )
        for name, body in {
            "sns": sns(record()),
            "event": event(record()),
            "both": sns(event(record())),
        }.items()
    },
    "lambda-dlq-topic": Sample(
        "lambda-dlq", dead_letter_topic(), {}, None, "too slow", None, TOPIC, "request-1", ORDER
    ),
    "rebus": Sample("rebus", rebus_body(rebus()), {}, *_DOTNET, None, "orders", "rbs-1"),
    "celery": Sample("celery", celery_on_sqs(), count="2", identity="task-1"),
    "eventbridge": Sample(
        "eventbridge",
        EVENT,
        {
            **_EVENTBRIDGE,
            "RULE_ARN": "arn:aws:events:eu-west-1:123456789012:rule/r",
            "TARGET_ARN": ORDERS_ARN,
        },
        *("THROTTLING", "too slow", "185", ORDERS_ARN, "event-1"),
    ),
    "scheduler": Sample(
        "scheduler", ORDER, scheduler(ORDERS_ARN), "THROTTLING", "too slow", "185", ORDERS_ARN, "run-1"
    ),
    "scheduler-request": Sample(
        "scheduler",
        json.dumps({"QueueUrl": _URL, "MessageBody": ORDER}),
        scheduler(SEND_MESSAGE),
        *("THROTTLING", "too slow", "185", _URL, "run-1", ORDER),
    ),
    "masstransit": Sample(
        "masstransit",
        _MASSTRANSIT_BODY,
        masstransit("amazonsqs://eu-west-1/orders"),
        None,
        "too slow",
        "5",
        "orders",
        "mt-1",
    ),
    "nservicebus": Sample(
        "nservicebus", nservicebus_body(nservicebus()), {}, *_DOTNET, None, "orders", "nsb-1"
    ),
    "nservicebus-unwrapped": Sample(
        "nservicebus",
        ORDER,
        {"NServiceBus.AmazonSQS.Headers": json.dumps(nservicebus())},
        *_DOTNET,
        None,
        "orders",
        "nsb-1",
    ),
    "sap": Sample(
        "sap",
        "<Order/>",
        {
            "error_type": "NonMappingError",
            "cpi_error": "too slow",
            "SAP_ApplicationID": "A-1",
            "SAP_Sender": "Shop",
            "SAP_Receiver": "S4",
            "SAP_DataStoreRetries": 1,
        },
        *("NonMappingError", "too slow", "1", "Shop", "A-1"),
    ),
}


def on_rabbitmq(queue):
    fault = {"MT-Fault-ExceptionType": _DOTNET[0], "MT-Fault-RetryCount": 5}
    spring = {
        "x-exception-message": "too slow",
        "x-exception-stacktrace": _TRACE,
        "x-original-exchange": "",
        "x-original-routingKey": queue,
    }
    return {
        "masstransit": Sample(
            "masstransit",
            _MASSTRANSIT_BODY,
            masstransit(f"rabbitmq://host/vhost/{queue}?bind=true") | fault,
            *(*_DOTNET, "5", queue, "mt-1"),
        ),
        "nservicebus": Sample("nservicebus", ORDER, nservicebus(queue), *_DOTNET, None, queue, "nsb-1"),
        "rebus": Sample("rebus", ORDER, rebus(queue), *_DOTNET, None, queue, "rbs-1"),
        "spring-amqp": Sample(
            "spring-amqp", ORDER, spring, "java.net.SocketTimeoutException", "too slow", None, queue
        ),
    }
