"""One S3 bucket, and the few calls to SNS and STS."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from itertools import islice, takewhile
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

from benchmarks.double.replies import Reply
from benchmarks.double.sqs import ACCOUNT

_RESULTS = {
    "CreateTopic": f"<TopicArn>arn:aws:sns:us-east-1:{ACCOUNT}:alerts</TopicArn>",
    "Publish": "<MessageId>1</MessageId>",
    "GetCallerIdentity": f"<Arn>arn:aws:iam::{ACCOUNT}:user/benchmark</Arn><Account>{ACCOUNT}</Account>",
}


def _error(code: str, status: int) -> Reply:
    return Reply(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode(), status)


def query_call(body: bytes) -> tuple[str, Reply]:
    action = dict(parse_qsl(body.decode()))["Action"]
    if action not in _RESULTS:
        return action, _error("InvalidAction", 400)
    result = f"<{action}Result>{_RESULTS[action]}</{action}Result>"
    return action, Reply(f"<{action}Response>{result}</{action}Response>".encode())


class S3:
    def __init__(self, units: Counter[str]) -> None:
        self._units = units
        self._objects: dict[str, bytes] = {}
        self._keys: list[str] = []

    def call(self, method: str, target: str, headers: dict[str, str], body: bytes) -> tuple[str, Reply]:
        path, _, query = target.partition("?")
        key = unquote(path[1:].partition("/")[2])
        if not key:
            if method == "PUT":
                return "ConfigureBucket", Reply()
            self._units["s3_put_or_list"] += 1
            return "ListObjectsV2", self._list(dict(parse_qsl(query)))
        if method == "PUT":
            self._units["s3_put_or_list"] += 1
            if key not in self._objects:
                insort(self._keys, key)
            elif "if-none-match" in headers:
                return "PutObject", _error("PreconditionFailed", 412)
            self._objects[key] = body
            return "PutObject", Reply()
        if method == "DELETE":
            if self._objects.pop(key, None) is not None:
                del self._keys[bisect_left(self._keys, key)]
            return "DeleteObject", Reply(status=204)
        self._units["s3_get"] += 1
        found = self._objects.get(key)
        return "GetObject", _error("NoSuchKey", 404) if found is None else Reply(found)

    def _list(self, query: dict[str, str]) -> Reply:
        prefix, limit = query.get("prefix", ""), int(query.get("max-keys", 1000))
        after = query.get("continuation-token") or query.get("start-after", "")
        start = max(bisect_left(self._keys, prefix), bisect_right(self._keys, after))
        following = self._keys[start : start + limit + 1]
        keys = [escape(key) for key in takewhile(lambda key: key.startswith(prefix), following)]
        listed = "".join(f"<Contents><Key>{key}</Key></Contents>" for key in islice(keys, limit))
        more = "<IsTruncated>false</IsTruncated>"
        if len(keys) > limit:
            more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{keys[-2]}</NextContinuationToken>"
        return Reply(f"<ListBucketResult>{more}{listed}</ListBucketResult>".encode())
