"""What a sweep reads from the table, against the number of healthy SLA records in it."""

from collections import Counter

from redriver.core.message import Arrival, Message
from redriver.core.receipts import Receipt
from redriver.local.aws import EmbeddedAws
from redriver.local.clock import ManualClock
from redriver.services.receipts import take_receipts
from redriver.stores.dynamodb import DynamoLedger
from tests.support.world import World

OVERDUE = 5


def reads(healthy: int) -> Counter[str]:
    with EmbeddedAws(ManualClock()) as aws, aws.activated():
        world, now = World(aws), aws.clock.now()
        world.orders(sla={"processed": "5m"})
        # Half of the healthy ones are finished, and half are still within their deadline.
        receipts = [Receipt("orders", f"m{n}", "processed" if n % 2 else "sent", now) for n in range(healthy)]
        receipts += [Receipt("orders", f"lost{n}", "sent", now - 400) for n in range(OVERDUE)]
        application, found = world.application, Counter[str]()
        with application.start_run() as run:
            take_receipts(
                run, [Arrival("sqs", "", each.id, Message(each.to_json().encode()), now) for each in receipts]
            )

        def count(parsed: dict, **_: object) -> None:
            found["read calls"] += 1
            found["items read"] += parsed.get("ScannedCount", 0) + sum(
                map(len, parsed.get("Responses", {}).values())
            )

        ledger = application.stack.ledger
        assert isinstance(ledger, DynamoLedger)
        for operation in ("Query", "Scan", "BatchGetItem"):
            ledger._client.meta.events.register(f"after-call.dynamodb.{operation}", count)
        assert len(application.sweep(600)[0].breaches) == OVERDUE
        return found


def main() -> None:
    print(f"{'Healthy records':<18}{'read calls':>12}{'items read':>12}")
    for healthy in (1000, 10_000):
        found = reads(healthy)
        print(f"{healthy:<18,}{found['read calls']:>12}{found['items read']:>12}")


if __name__ == "__main__":
    main()
