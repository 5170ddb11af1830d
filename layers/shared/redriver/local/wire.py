"""Reads AWS calls from HTTP requests, and writes errors in each service's own protocol."""

import json
import re
from dataclasses import dataclass
from typing import Any
from xml.sax.saxutils import escape

from werkzeug import Request, Response

Json = dict[str, Any]

_SIGNED_SERVICE = re.compile(r"Credential=[^/]*/[^/]*/([^/]*)/([^/]*)/")
_S3_VERBS = {"GET": "Get", "PUT": "Put", "DELETE": "Delete", "HEAD": "Head", "POST": "Post"}
_S3_BUCKET_OPERATIONS = {"GET": "ListObjects", "PUT": "CreateBucket"}
_S3_SUBRESOURCES = ("versioning", "tagging", "policy", "lifecycle", "encryption", "location", "acl")
_S3_QUERY_PARAMS = {"prefix": "Prefix", "versionId": "VersionId", "start-after": "StartAfter"}
_S3_HEADER_PARAMS = {"If-None-Match": "IfNoneMatch", "If-Match": "IfMatch"}
_S3_METADATA_PREFIX = "x-amz-meta-"

# SQS reports these under the names that they had in its older protocol.
_SQS_LEGACY_CODES = {
    "QueueDoesNotExist": "AWS.SimpleQueueService.NonExistentQueue",
    "BatchEntryIdsNotDistinct": "AWS.SimpleQueueService.BatchEntryIdsNotDistinct",
    "BatchRequestTooLong": "AWS.SimpleQueueService.BatchRequestTooLong",
    "EmptyBatchRequest": "AWS.SimpleQueueService.EmptyBatchRequest",
    "InvalidBatchEntryId": "AWS.SimpleQueueService.InvalidBatchEntryId",
    "TooManyEntriesInBatchRequest": "AWS.SimpleQueueService.TooManyEntriesInBatchRequest",
}
_SQS_ERROR_TYPES = {legacy: name for name, legacy in _SQS_LEGACY_CODES.items()}


@dataclass(frozen=True)
class Call:
    """One request. `params` has boto3's names; SQS and DynamoDB binary values are still in base64."""

    service: str
    operation: str
    params: Json
    region: str = "us-east-1"


class ServiceError(Exception):
    """What AWS would answer in place of a result, for a whole call or for one batch entry."""

    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
        self.status = status

    @property
    def sender_fault(self) -> bool:
        return self.status < 500


def read_call(request: Request) -> Call:
    signature = _SIGNED_SERVICE.search(request.headers.get("Authorization", ""))
    region, service = signature.groups() if signature else ("us-east-1", "s3")
    body = request.get_data()
    if target := request.headers.get("X-Amz-Target"):
        return Call(service, target.rpartition(".")[2], json.loads(body or b"{}"), region)
    if service == "s3":
        return Call(service, _s3_operation(request), _s3_params(request), region)
    form = request.form.to_dict()
    return Call(service, form.pop("Action", request.method), form, region)


def _s3_operation(request: Request) -> str:
    has_key = bool(request.path[1:].partition("/")[2])
    verb = _S3_VERBS.get(request.method, request.method)
    subject = "Object" if has_key else "Bucket"
    for subresource in _S3_SUBRESOURCES:
        if subresource in request.args:
            return f"{verb}{subject}{subresource.title()}"
    if has_key:
        return "CopyObject" if "X-Amz-Copy-Source" in request.headers else f"{verb}Object"
    if request.path == "/":
        return "ListBuckets"
    markers = {"list-type": "ListObjectsV2", "versions": "ListObjectVersions", "delete": "DeleteObjects"}
    for marker, operation in markers.items():
        if marker in request.args:
            return operation
    return _S3_BUCKET_OPERATIONS.get(request.method, f"{verb}Bucket")


def _s3_params(request: Request) -> Json:
    bucket, _, key = request.path[1:].partition("/")
    found = {
        "Bucket": bucket,
        "Key": key,
        "Body": request.get_data(),
        "Metadata": {
            name[len(_S3_METADATA_PREFIX) :].lower(): value
            for name, value in request.headers
            if name.lower().startswith(_S3_METADATA_PREFIX)
        },
        **{param: request.args.get(name) for name, param in _S3_QUERY_PARAMS.items()},
        **{param: request.headers.get(name) for name, param in _S3_HEADER_PARAMS.items()},
    }
    return {name: value for name, value in found.items() if value}


def json_reply(result: Json, status: int = 200) -> Response:
    return Response(json.dumps(result), status, content_type="application/x-amz-json-1.0")


def error_reply(service: str, error: ServiceError) -> Response:
    party = "Sender" if error.sender_fault else "Receiver"
    if service == "sqs":
        name = _SQS_ERROR_TYPES.get(error.code, error.code)
        reply = json_reply({"__type": f"com.amazonaws.sqs#{name}", "message": error.message}, error.status)
        reply.headers["x-amzn-query-error"] = f"{_SQS_LEGACY_CODES.get(name, name)};{party}"
        return reply
    if service == "dynamodb":
        error_type = f"com.amazonaws.dynamodb.v20120810#{error.code}"
        return json_reply({"__type": error_type, "message": error.message}, error.status)
    detail = f"<Code>{escape(error.code)}</Code><Message>{escape(error.message)}</Message>"
    if service == "s3":
        return Response(f"<Error>{detail}</Error>", error.status, content_type="application/xml")
    document = f"<ErrorResponse><Error><Type>{party}</Type>{detail}</Error></ErrorResponse>"
    return Response(document, error.status, content_type="text/xml")
