"""Standard and FIFO queues, at the level of the boto3 client."""

from collections import deque
from dataclasses import dataclass
from functools import partial
from itertools import count

from greenlet import getcurrent

from tests.simulation.network import client_error

ARN = "arn:aws:sqs:eu-west-1:000000000000:"
MAX_BYTES = 16 * 1024
DEDUPLICATION_SECONDS = 300
POLL_SECONDS = 0.5


@dataclass(slots=True, eq=False)
class _Stored:
    id: str
    entry: dict
    sent_at: float
    receives: int = 0
    first_received_at: float = 0
    hidden_until: float = 0
    deleted: bool = False


class FakeQueue:
    def __init__(self, name, kernel, faults, on_send):
        self.name, self.is_fifo = name, name.endswith(".fifo")
        self._kernel, self._faults, self._on_send = kernel, faults, on_send
        self._ids = count()
        self._sent_at = {}
        self._stored = {}
        self._visible = deque()
        self._groups = {}
        self.with_consumer = 0

    @property
    def depth(self):
        return len(self._stored) + self.with_consumer

    @property
    def age(self):
        return self._kernel.now - min(
            (each.sent_at for each in self._stored.values()), default=self._kernel.now
        )

    def send(self, entry):
        """A queue with `on_send` hands each message to that, in place of keeping it."""
        now = self._kernel.now
        if self.is_fifo:
            if now < self._sent_at.get(entry["MessageDeduplicationId"], 0) + DEDUPLICATION_SECONDS:
                return
            self._sent_at[entry["MessageDeduplicationId"]] = now
        if self._on_send:
            self._on_send(self, entry)
            return
        stored = _Stored(f"{self.name}-{next(self._ids)}", entry, now)
        self._stored[stored.id] = stored
        if self.is_fifo:
            self._groups.setdefault(entry["MessageGroupId"], []).append(stored)
        else:
            self.hide(stored, entry.get("DelaySeconds", 0))

    def receive(self, most, visibility):
        taken = self._from_groups(most) if self.is_fifo else self._in_rough_order(most)
        for each in taken:
            each.receives += 1
            each.first_received_at = each.first_received_at or self._kernel.now
            self.hide(each, visibility)
        return [self._raw(each) for each in taken]

    def find(self, handle):
        """None for a message that is gone, and False for a handle that a later receive has replaced."""
        message_id, receives = handle.split("#")
        stored = self._stored.get(message_id)
        return stored and (stored.receives == int(receives) and stored)

    def delete(self, stored):
        stored.deleted = True
        del self._stored[stored.id]
        if self.is_fifo:
            group = stored.entry["MessageGroupId"]
            self._groups[group].remove(stored)
            if not self._groups[group]:
                del self._groups[group]

    def hide(self, stored, seconds):
        stored.hidden_until = self._kernel.now + seconds
        if self.is_fifo:
            return
        if seconds:
            self._kernel.at(stored.hidden_until, partial(self._show, stored, stored.hidden_until))
        else:
            self._visible.append(stored)

    def _show(self, stored, hidden_until):
        if not stored.deleted and stored.hidden_until == hidden_until:
            self._visible.append(stored)

    def _in_rough_order(self, most):
        faults, visible, taken = self._faults, self._visible, []
        if len(visible) > 1 and faults.strikes("reordered delivery"):
            visible.rotate(faults.chance.randrange(len(visible)))
            most = faults.chance.randint(1, most)
        while visible and len(taken) < most:
            stored = visible.popleft()
            if not stored.deleted:
                taken.append(stored)
                if faults.strikes("duplicate delivery"):
                    # A copy that outlives the message's deletion: in this same batch, or much later.
                    copy = _Stored(stored.id, stored.entry, stored.sent_at, stored.receives + 1000)
                    self._kernel.at(
                        self._kernel.now + faults.chance.uniform(0, 60), partial(self._revive, copy)
                    )
                    taken += [stored] * (len(taken) < most and faults.chance.random() < 0.3)
        return taken

    def _revive(self, copy):
        self._visible.append(self._stored.setdefault(copy.id, copy))

    def _from_groups(self, most):
        now, taken = self._kernel.now, []
        for group, waiting in list(self._groups.items()):
            # Those in flight are always among a group's first ten.
            if all(each.hidden_until <= now for each in waiting[:10]):
                taken += waiting[: most - len(taken)]
                self._groups[group] = self._groups.pop(group)
                if len(taken) == most:
                    break
        return taken

    def _raw(self, stored):
        entry = stored.entry
        system = {
            "SentTimestamp": str(int(stored.sent_at * 1000)),
            "ApproximateReceiveCount": str(stored.receives),
            "ApproximateFirstReceiveTimestamp": str(int(stored.first_received_at * 1000)),
        }
        if "MessageGroupId" in entry:
            system["MessageGroupId"] = entry["MessageGroupId"]
        return {
            "MessageId": stored.id,
            "ReceiptHandle": f"{stored.id}#{stored.receives}",
            "Body": entry["MessageBody"],
            "MessageAttributes": entry.get("MessageAttributes", {}),
            "Attributes": system | entry.get("System", {}),
        }


class FakeSqs:
    """A queue's URL is its name."""

    def __init__(self, kernel, faults):
        self._kernel, self._faults = kernel, faults
        self.queues = {}
        self._told_empty = set()

    def create(self, name, on_send=None):
        return self.queues.setdefault(name, FakeQueue(name, self._kernel, self._faults, on_send))

    def get_queue_url(self, **request):
        if request["QueueName"] not in self.queues:
            raise client_error("QueueDoesNotExist")
        return {"QueueUrl": request["QueueName"]}

    def get_queue_attributes(self, **request):
        queue = self.queues[request["QueueUrl"]]
        known = {
            "QueueArn": ARN + queue.name,
            "MaximumMessageSize": MAX_BYTES,
            "VisibilityTimeout": 30,
            "ApproximateNumberOfMessages": queue.depth,
            "ApproximateNumberOfMessagesNotVisible": 0,
        }
        return {"Attributes": {name: str(known[name]) for name in request["AttributeNames"]}}

    def receive_message(self, **request):
        queue, until = self.queues[request["QueueUrl"]], self._kernel.now + request["WaitTimeSeconds"]
        if self._answers_empty(queue):
            return {}
        while True:
            messages = queue.receive(request["MaxNumberOfMessages"], request["VisibilityTimeout"])
            if messages or self._kernel.now >= until:
                return {"Messages": messages}
            self._kernel.sleep(POLL_SECONDS, True)

    def send_message_batch(self, **request):
        return self._each_entry(request, lambda queue, entry: queue.send(entry))

    def delete_message_batch(self, **request):
        def delete(queue, entry):
            if stored := queue.find(entry["ReceiptHandle"]):
                queue.delete(stored)
            # With an old handle a standard queue reports success, and keeps the message.
            return "ReceiptHandleIsInvalid" if stored is False and queue.is_fifo else None

        return self._each_entry(request, delete)

    def change_message_visibility_batch(self, **request):
        def change(queue, entry):
            stored = queue.find(entry["ReceiptHandle"])
            return queue.hide(stored, entry["VisibilityTimeout"]) if stored else "MessageNotInflight"

        return self._each_entry(request, change)

    def _answers_empty(self, queue):
        """Never twice in a row to one reader, which could not tell that from an empty queue."""
        reader = (getattr(getcurrent(), "process", None), queue)
        if reader not in self._told_empty and self._faults.strikes("empty answer"):
            self._told_empty.add(reader)
            return True
        self._told_empty.discard(reader)
        return False

    def _each_entry(self, request, act):
        queue, entries, reply = self.queues[request["QueueUrl"]], request["Entries"], {}
        if len({entry["Id"] for entry in entries}) < len(entries):
            raise client_error("BatchEntryIdsNotDistinct")
        if len(entries) > 10:
            raise client_error("TooManyEntriesInBatchRequest")
        for entry in entries:
            code = "InternalError" if self._faults.strikes("failed entry") else act(queue, entry)
            result = {"Id": entry["Id"], "Code": code} if code else {"Id": entry["Id"]}
            reply.setdefault("Failed" if code else "Successful", []).append(result)
        return reply
