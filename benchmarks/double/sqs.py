"""SQS, with no call that slows down as a queue grows."""

import asyncio
import base64
import hashlib
import heapq
import math
import secrets
import time
from collections import Counter, deque
from dataclasses import dataclass
from itertools import count

from benchmarks.double.replies import ServiceError

ACCOUNT = "123456789012"
MAX_BYTES = 1024 * 1024
BILLED_BYTES = 64 * 1024


@dataclass(slots=True)
class Stored:
    wire: dict
    size: int
    group: str | None
    """Set on a FIFO queue alone."""
    handle: str | None = None


class Queue:
    def __init__(self, name: str) -> None:
        self.name = name
        self.fifo = name.endswith(".fifo")
        self.messages: dict[str, Stored] = {}
        self.waiters: list[asyncio.Future] = []
        self._ready: deque[Stored] = deque()
        self._hidden: list[tuple[float, int, Stored, str | None]] = []
        self._groups: dict[str, deque[Stored]] = {}
        self._free_groups: deque[str] = deque()
        self._out: Counter[str] = Counter()
        self._deduplicated: dict[str, str] = {}
        self._turns = count()

    def add(self, entry: dict) -> Stored:
        if earlier := self._deduplicated.get(entry.get("MessageDeduplicationId")):
            return Stored({"MessageId": earlier, "MD5OfBody": ""}, 0, None)
        body, attributes = entry["MessageBody"].encode(), entry.get("MessageAttributes")
        system = {
            "SenderId": ACCOUNT,
            "SentTimestamp": str(int(time.time() * 1000)),
            "ApproximateReceiveCount": "0",
        } | {name: entry[name] for name in ("MessageGroupId", "MessageDeduplicationId") if name in entry}
        wire = {
            "MessageId": secrets.token_hex(18),
            "MD5OfBody": hashlib.md5(body).hexdigest(),
            "Body": entry["MessageBody"],
            "Attributes": system,
        } | ({"MessageAttributes": attributes} if attributes else {})
        message = Stored(wire, len(body) + _size(attributes), entry["MessageGroupId"] if self.fifo else None)
        self.messages[wire["MessageId"]] = message
        if self.fifo:
            self._deduplicated[entry["MessageDeduplicationId"]] = wire["MessageId"]
        if entry.get("DelaySeconds"):
            self.hide(message, entry["DelaySeconds"])
        elif message.group is None:
            self._ready.append(message)
        elif message.group in self._groups:
            self._groups[message.group].append(message)
        else:
            self._groups[message.group] = deque([message])
            self._free_groups.append(message.group)
        return message

    def take(self, limit: int, visibility_seconds: float) -> list[Stored]:
        self._reveal()
        taken = [self._ready.popleft() for _ in range(min(limit, len(self._ready)))]
        while self._free_groups and len(taken) < limit:
            group = self._free_groups.popleft()
            waiting = self._groups[group]
            self._out[group] = min(limit - len(taken), len(waiting))
            taken += [waiting[n] for n in range(self._out[group])]
        for message in taken:
            # As long as a real one, since every byte of it is parsed and sent back.
            message.handle = message.wire["MessageId"] + secrets.token_hex(8).ljust(376, "A")
            system = message.wire["Attributes"]
            system["ApproximateReceiveCount"] = str(int(system["ApproximateReceiveCount"]) + 1)
            self.hide(message, visibility_seconds)
        return taken

    def held_by(self, handle: str) -> Stored | None:
        message = self.messages.get(handle[:36])
        return message if message and message.handle == handle else None

    def hide(self, message: Stored, seconds: float) -> None:
        heapq.heappush(self._hidden, (time.time() + seconds, next(self._turns), message, message.handle))

    def delete(self, message: Stored) -> None:
        del self.messages[message.wire["MessageId"]]
        message.handle = "deleted"
        if message.group is not None:
            self._groups[message.group].remove(message)
            self._back(message.group)

    def wake(self) -> None:
        while self.waiters:
            if not (waiter := self.waiters.pop()).done():
                waiter.set_result(None)

    def _reveal(self) -> None:
        while self._hidden and self._hidden[0][0] <= time.time():
            _, _, message, handle = heapq.heappop(self._hidden)
            if message.handle != handle:
                continue
            message.handle = None
            if message.group is None:
                self._ready.append(message)
            else:
                self._back(message.group)

    def _back(self, group: str) -> None:
        self._out[group] -= 1
        if self._out[group] == 0 and self._groups[group]:
            self._free_groups.append(group)
        elif not self._groups[group]:
            del self._groups[group], self._out[group]


class Sqs:
    def __init__(self, units: Counter[str], moments: dict[str, float]) -> None:
        self._units = units
        self._moments = moments
        self._queues: dict[str, Queue] = {}
        self.endpoint = ""

    def queue(self, name_or_url: str) -> Queue:
        try:
            return self._queues[name_or_url.rpartition("/")[2]]
        except KeyError:
            raise ServiceError("QueueDoesNotExist", name_or_url) from None

    def create_queue(self, request: dict) -> dict:
        self._queues.setdefault(request["QueueName"], Queue(request["QueueName"]))
        return self.get_queue_url(request)

    def get_queue_url(self, request: dict) -> dict:
        queue = self._billed(request["QueueName"])
        return {"QueueUrl": f"{self.endpoint}/{ACCOUNT}/{queue.name}"}

    def get_queue_attributes(self, request: dict) -> dict:
        queue = self._billed(request["QueueUrl"])
        attributes = {
            "QueueArn": f"arn:aws:sqs:us-east-1:{ACCOUNT}:{queue.name}",
            "MaximumMessageSize": MAX_BYTES,
            "VisibilityTimeout": 180,
            # Redriver only ever adds the three up.
            "ApproximateNumberOfMessages": len(queue.messages),
            "ApproximateNumberOfMessagesNotVisible": 0,
            "ApproximateNumberOfMessagesDelayed": 0,
        }
        wanted = request["AttributeNames"]
        return {"Attributes": {k: str(v) for k, v in attributes.items() if k in wanted or "All" in wanted}}

    def send_message_batch(self, request: dict) -> dict:
        queue, entries = self.queue(request["QueueUrl"]), request["Entries"]
        if len(entries) > 10:
            raise ServiceError("TooManyEntriesInBatchRequest")
        added = [queue.add(entry) for entry in entries]
        self._billed(queue.name, sum(each.size for each in added))
        self._moments["last send"] = time.time()
        queue.wake()
        confirmed = [
            {
                "Id": entry["Id"],
                "MessageId": each.wire["MessageId"],
                "MD5OfMessageBody": each.wire["MD5OfBody"],
            }
            for entry, each in zip(entries, added, strict=True)
        ]
        return {"Successful": confirmed, "Failed": []}

    async def receive_message(self, request: dict) -> dict:
        queue, until = self.queue(request["QueueUrl"]), time.time() + request.get("WaitTimeSeconds", 0)
        limit, visibility = request.get("MaxNumberOfMessages", 1), request.get("VisibilityTimeout", 180)
        while not (taken := queue.take(limit, visibility)) and (left := until - time.time()) > 0:
            queue.waiters.append(asyncio.get_running_loop().create_future())
            await asyncio.wait(queue.waiters[-1:], timeout=min(left, 0.25))
        self._billed(queue.name, sum(each.size for each in taken))
        if not taken:
            return {}
        self._moments.setdefault("first receive", time.time())
        return {"Messages": [{**each.wire, "ReceiptHandle": each.handle} for each in taken]}

    def delete_message_batch(self, request: dict) -> dict:
        queue = self._billed(request["QueueUrl"])
        for entry in request["Entries"]:
            if message := queue.held_by(entry["ReceiptHandle"]):
                queue.delete(message)
        self._moments["last delete"] = time.time()
        if queue.fifo:
            queue.wake()
        return {"Successful": [{"Id": entry["Id"]} for entry in request["Entries"]], "Failed": []}

    def change_message_visibility_batch(self, request: dict) -> dict:
        queue = self._billed(request["QueueUrl"])
        for entry in request["Entries"]:
            if message := queue.held_by(entry["ReceiptHandle"]):
                message.handle += "changed"
                queue.hide(message, entry["VisibilityTimeout"])
        return {"Successful": [{"Id": entry["Id"]} for entry in request["Entries"]], "Failed": []}

    def _billed(self, name_or_url: str, size: int = 0) -> Queue:
        queue = self.queue(name_or_url)
        self._units["sqs_fifo_request" if queue.fifo else "sqs_request"] += (
            math.ceil(size / BILLED_BYTES) or 1
        )
        return queue


def _size(attributes: dict | None) -> int:
    return sum(
        len(name)
        + len(each["DataType"])
        + len(each.get("StringValue") or base64.b64decode(each["BinaryValue"]))
        for name, each in (attributes or {}).items()
    )
