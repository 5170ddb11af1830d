"""Serves on a free loopback port, which it prints, until its standard input closes."""

import asyncio
import gc
import json
import re
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress
from functools import cache

from benchmarks.double.dynamodb import DynamoDb
from benchmarks.double.replies import Reply, ServiceError, json_reply
from benchmarks.double.s3 import S3, query_call
from benchmarks.double.sqs import Sqs

LOOPBACK = "127.0.0.1"


@cache
def _method_name(operation: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", operation).lower()


class Control:
    """The benchmark's own calls, which are neither delayed nor counted."""

    def __init__(self) -> None:
        self.latency_seconds = 0.0
        self.calls: Counter[str] = Counter()
        self._units: Counter[str] = Counter()
        self.moments: dict[str, float] = {}
        self._cpu_before = 0.0
        self.sqs = Sqs(self._units, self.moments)
        self.dynamodb = DynamoDb(self._units, self.moments)
        self.s3 = S3(self._units)

    def set_latency(self, request: dict) -> None:
        self.latency_seconds = request["seconds"]

    def fill(self, request: dict) -> None:
        queue = self.sqs.queue(request["queue"])
        for entry in request["entries"]:
            queue.add(entry)
        queue.wake()

    def contents(self, request: dict) -> list:
        messages = self.sqs.queue(request["queue"]).messages.values()
        return [(each.wire["MD5OfBody"], each.group) for each in messages]

    def take_usage(self, _: dict) -> dict:
        counted = {"calls": self.calls, "units": self._units, "moments": self.moments}
        usage = {name: dict(each) for name, each in counted.items()}
        for each in counted.values():
            each.clear()
        before, self._cpu_before = self._cpu_before, time.process_time()
        return usage | {"cpu_seconds": self._cpu_before - before}


class Secrets:
    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def create_secret(self, request: dict) -> dict:
        self._texts[request["Name"]] = request["SecretString"]
        return {}

    def get_secret_value(self, request: dict) -> dict:
        return {"SecretString": self._texts[request["SecretId"]]}


class Server:
    def __init__(self) -> None:
        self.control = control = Control()
        self._services = {
            "AmazonSQS": control.sqs,
            "DynamoDB_20120810": control.dynamodb,
            "secretsmanager": Secrets(),
            "Double": control,
        }

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        loop = asyncio.get_running_loop()
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode("latin-1").split("\r\n")
                headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
                is_counted = not headers.get("x-amz-target", "").startswith("Double.")
                latency = self.control.latency_seconds * is_counted
                if "expect" in headers:
                    # The client holds its body back for a whole round trip.
                    await asyncio.sleep(latency)
                    writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                reply_at = loop.time() + latency
                operation, reply = await self._answer(first, headers, body)
                if is_counted:
                    self.control.calls[operation] += 1
                    self.control.moments.setdefault(f"first {operation}", time.time())
                # The double's own work is part of the latency, not added to it.
                if (left := reply_at - loop.time()) > 0:
                    await asyncio.sleep(left)
                head = (
                    f"HTTP/1.1 {reply.status} -\r\nContent-Type: {reply.content_type}\r\n"
                    f"Content-Length: {len(reply.body)}\r\nx-amzn-RequestId: 1\r\n\r\n"
                )
                writer.write(head.encode() + reply.body)
        writer.close()

    async def _answer(self, first: str, headers: dict[str, str], body: bytes) -> tuple[str, Reply]:
        method, target, _ = first.split(" ")
        service, _, operation = headers.get("x-amz-target", "").partition(".")
        if not service:
            return (
                query_call(body) if method == "POST" else self.control.s3.call(method, target, headers, body)
            )
        try:
            result = getattr(self._services[service], _method_name(operation))(json.loads(body))
            return operation, json_reply(await result if asyncio.iscoroutine(result) else result)
        except ServiceError as error:
            return operation, error.reply
        except Exception as error:
            traceback.print_exc()
            return operation, ServiceError("NotImplemented", f"the double cannot do this: {error!r}").reply


async def main() -> None:
    # Collections would grow with the backlog, and be mistaken for the product slowing down.
    gc.disable()
    server = Server()
    listener = await asyncio.start_server(server.serve, LOOPBACK, 0, backlog=1024, limit=4 * 1024 * 1024)
    server.control.sqs.endpoint = f"http://{LOOPBACK}:{listener.sockets[0].getsockname()[1]}"
    print(server.control.sqs.endpoint, flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
