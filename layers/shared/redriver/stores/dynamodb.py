"""The ledger port on DynamoDB."""

import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from redriver.aws import Clients, error_code, translated
from redriver.core.errors import ConflictError, FormatError, NewerFormatError, StoreError
from redriver.core.records import INDEX_SHARDS, Entry, Key, Lane
from redriver.core.text import digest
from redriver.ports import Clock, Stored, Total, Write
from redriver.stores import items
from redriver.stores.items import Item

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import DynamoDBClient

TOTALS_SHARDS = 32
MAX_KEYS_IN_A_READ = 100
READ_TRIES = 8
# Throttling inside a transaction is not retried by botocore, and passes like a conflict does.
_PASSING_REASONS = {"None", "ConditionalCheckFailed", "TransactionConflict", "ThrottlingError"}


class DynamoLedger:
    def __init__(self, clients: Clients, table: str, clock: Clock) -> None:
        self._clients = clients
        self._table = table
        self._clock = clock
        # Taking shards in turn keeps this process's own transactions from colliding on the totals.
        self._shards = count(random.randrange(TOTALS_SHARDS))

    @property
    def _client(self) -> "DynamoDBClient":
        client: DynamoDBClient = self._clients.get("dynamodb")
        return client

    def probe(self) -> None:
        item = items.key_item(Key("probe", "probe")) | {"v": {"N": str(items.VERSION)}}
        with translated(StoreError, f"write to the table {self._table}"):
            self._client.put_item(TableName=self._table, Item=item)

    def read(self, keys: Collection[Key]) -> dict[Key, Stored]:
        wanted = [items.key_item(key) for key in keys]
        pages = (
            wanted[start : start + MAX_KEYS_IN_A_READ] for start in range(0, len(wanted), MAX_KEYS_IN_A_READ)
        )
        return {items.item_key(item): items.from_item(item) for page in pages for item in self._get(page)}

    def commit(self, writes: Sequence[Write], totals: Mapping[Total, int]) -> None:
        actions: list[Any] = [*map(self._action, writes), *self._additions(totals)]
        with translated(StoreError, f"write to the table {self._table}"):
            try:
                self._client.transact_write_items(TransactItems=actions)
            except ClientError as error:
                reasons: Any = error.response.get("CancellationReasons", [])
                codes = {reason.get("Code") or "None" for reason in reasons}
                cancelled = error_code(error) == "TransactionCanceledException" and codes <= _PASSING_REASONS
                if cancelled or error_code(error) == "TransactionInProgressException":
                    raise ConflictError("another worker changed the ledger first") from error
                raise

    def partition(self, name: str) -> Iterator[tuple[Key, Stored]]:
        return ((items.item_key(item), items.from_item(item)) for item in self._partition(name))

    def due(self, lane: Lane, shard: int, limit: int) -> list[tuple[float, Key]]:
        with translated(StoreError, f"read the table {self._table}"):
            found = self._client.query(
                TableName=self._table,
                IndexName="due",
                KeyConditionExpression="due_lane = :lane",
                ExpressionAttributeValues={":lane": {"S": items.due_lane(lane, shard)}},
                Limit=limit,
            )["Items"]
        return [(float(item["due_at"]["N"]), items.item_key(item)) for item in found]

    def listed(self, state: str, interface: str | None) -> Iterator[Entry | FormatError]:
        condition = "list_shard = :shard" + (" AND begins_with(list_order, :interface)" if interface else "")
        values = {":interface": {"S": f"{interface}#"}} if interface else {}
        shards = [
            self._query(
                IndexName="listing",
                KeyConditionExpression=condition,
                ExpressionAttributeValues={":shard": {"S": items.list_shard(state, shard)}, **values},
            )
            for shard in range(INDEX_SHARDS)
        ]
        for item in heapq.merge(*shards, key=lambda item: item["list_order"]["S"]):
            record = items.from_item(item).record
            if isinstance(record, Entry | FormatError):
                yield record

    def totals(self, interface: str) -> dict[Total, int]:
        totals: Counter[Total] = Counter()
        for shard in range(TOTALS_SHARDS):
            for item in self._partition(f"totals#{interface}#{shard}"):
                if int(item["v"]["N"]) > items.VERSION:
                    raise NewerFormatError(f"a total of {interface}", item["v"]["N"])
                cause = item.get("cause", {}).get("S")
                for name, value in item.items():
                    if name.startswith("n_"):
                        totals[Total(interface, name.removeprefix("n_"), cause)] += int(value["N"])
        return dict(totals)

    def _get(self, keys: Any) -> list[Item]:
        found: list[Item] = []
        for tries in range(READ_TRIES):
            if tries:
                self._clock.sleep(random.uniform(0, 0.025 * 2**tries))
            with translated(StoreError, f"read the table {self._table}"):
                response = self._client.batch_get_item(
                    RequestItems={self._table: {"Keys": keys, "ConsistentRead": True}}
                )
            found += response["Responses"].get(self._table, [])
            unprocessed = response.get("UnprocessedKeys", {}).get(self._table)
            if not unprocessed or not (keys := unprocessed["Keys"]):
                return found
        raise StoreError(f"cannot read the table {self._table}: it keeps throttling reads")

    def _partition(self, name: str) -> Iterator[Item]:
        return self._query(
            KeyConditionExpression="pk = :pk",
            ExpressionAttributeValues={":pk": {"S": name}},
            ConsistentRead=True,
        )

    def _query(self, **request: Any) -> Iterator[Item]:
        while True:
            with translated(StoreError, f"read the table {self._table}"):
                page = self._client.query(TableName=self._table, **request)
            yield from page["Items"]
            if not page.get("LastEvaluatedKey"):
                return
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    def _action(self, write: Write) -> dict[str, Any]:
        action: dict[str, Any] = {"TableName": self._table, "ConditionExpression": "attribute_not_exists(pk)"}
        if write.revision is not None:
            action["ConditionExpression"] = "rev = :rev"
            action["ExpressionAttributeValues"] = {":rev": {"S": write.revision}}
        if write.record is None:
            return {"Delete": action | {"Key": items.key_item(write.key)}}
        return {"Put": action | {"Item": items.to_item(write.record)}}

    def _additions(self, totals: Mapping[Total, int]) -> Iterator[dict[str, Any]]:
        by_item: dict[tuple[str, str | None], dict[str, int]] = defaultdict(dict)
        for total, amount in totals.items():
            by_item[total.interface, total.cause][total.name] = amount
        shard = next(self._shards) % TOTALS_SHARDS
        for (interface, cause), amounts in by_item.items():
            values = {f":{name}": {"N": str(amount)} for name, amount in amounts.items()}
            values |= {":v": {"N": str(items.VERSION)}} | ({":cause": {"S": cause}} if cause else {})
            labels = "v = if_not_exists(v, :v)" + (", cause = :cause" if cause else "")
            key = Key(f"totals#{interface}#{shard}", f"cause#{digest(cause)}" if cause else "states")
            yield {
                "Update": {
                    "TableName": self._table,
                    "Key": items.key_item(key),
                    "UpdateExpression": f"SET {labels} ADD "
                    + ", ".join(f"n_{name} :{name}" for name in amounts),
                    "ExpressionAttributeValues": values,
                }
            }
