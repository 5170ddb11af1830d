"""One DynamoDB table, with just the expressions that Redriver writes. Any other is refused."""

import math
import re
import time
from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from operator import itemgetter

from benchmarks.double.replies import ServiceError

PAGE_BYTES = 1024 * 1024
_KEY_CONDITION = re.compile(r"\w+ = (:\w+)(?: AND \w+ BETWEEN (:\w+) AND (:\w+))?")
_UPDATE = re.compile(r"SET (.*) ADD (.*)")
_SETTING = re.compile(r"(\w+) = (?:(if_not_exists)\(\w+, (:\w+)\)|(:\w+))")


def size_of(item: dict | None) -> int:
    """By the rules of DynamoDB's guide, for the three types in use."""
    size = 0
    for name, typed in (item or {}).items():
        size += len(name)
        if "S" in typed:
            size += len(typed["S"]) if typed["S"].isascii() else len(typed["S"].encode())
        elif "N" in typed:
            size += (len(typed["N"].replace(".", "").strip("-0")) + 1) // 2 + 1
        else:
            size += len(typed["B"].rstrip("=")) * 3 // 4
    return size


def _write_units(*items: dict | None) -> int:
    return math.ceil(max(map(size_of, items)) / 1024) or 1


def _value(typed: dict) -> str | float:
    return typed["S"] if "S" in typed else float(typed["N"])


def _key(item: dict) -> tuple[str, str]:
    return item["pk"]["S"], item["sk"]["S"]


class Order:
    """The sorted keys of the table or of one index."""

    def __init__(self, schema: list[dict], projection: dict | None = None) -> None:
        self.names = [each["AttributeName"] for each in schema]
        self.partitions: dict[object, list[tuple]] = defaultdict(list)
        self._projected = projection and {"pk", "sk", *self.names, *projection.get("NonKeyAttributes", ())}

    def place(self, item: dict | None) -> tuple | None:
        partition, sort = self.names
        if item is None or partition not in item or sort not in item:
            return None
        return _value(item[partition]), (_value(item[sort]), _key(item))

    def project(self, item: dict) -> dict:
        return {k: v for k, v in item.items() if k in self._projected} if self._projected else item

    def move(self, old: dict | None, new: dict | None) -> int:
        """Returns the write units that an index would be billed."""
        before, after = self.place(old), self.place(new)
        if before != after:
            if before:
                rows = self.partitions[before[0]]
                del rows[bisect_left(rows, before[1])]
            if after:
                insort(self.partitions[after[0]], after[1])
        if not self._projected:
            return 0
        was, now = before and self.project(old), after and self.project(new)
        if before == after:
            return _write_units(was, now) if was != now else 0
        return sum(_write_units(each) for each in (was, now) if each)


class DynamoDb:
    def __init__(self, units: Counter[str], moments: dict[str, float]) -> None:
        self._units = units
        self._moments = moments
        self._items: dict[tuple[str, str], dict] = {}
        self._orders: dict[str | None, Order] = {}

    def create_table(self, request: dict) -> dict:
        if self._orders:
            raise ServiceError("ResourceInUseException")
        self._orders[None] = Order(request["KeySchema"])
        for index in request["GlobalSecondaryIndexes"]:
            self._orders[index["IndexName"]] = Order(index["KeySchema"], index["Projection"])
        return {}

    def describe_table(self, _: dict) -> dict:
        return {"Table": {"TableStatus": "ACTIVE"}}

    def describe_time_to_live(self, _: dict) -> dict:
        return {"TimeToLiveDescription": {"TimeToLiveStatus": "ENABLED"}}

    def put_item(self, request: dict) -> dict:
        if not self._holds(request, _key(request["Item"])):
            raise ServiceError("ConditionalCheckFailedException")
        self._store(_key(request["Item"]), request["Item"])
        return {}

    def batch_write_item(self, request: dict) -> dict:
        (writes,) = request["RequestItems"].values()
        for write in writes:
            item = write.get("PutRequest", {}).get("Item")
            self._store(_key(item or write["DeleteRequest"]["Key"]), item)
        return {"UnprocessedItems": {}}

    def batch_get_item(self, request: dict) -> dict:
        ((table, wanted),) = request["RequestItems"].items()
        if len(wanted["Keys"]) > 100:
            raise ServiceError("ValidationException", "over 100 keys")
        found = [self._items.get(_key(key)) for key in wanted["Keys"]]
        # A missing item is billed too.
        units = sum(math.ceil(size_of(item) / 4096) or 1 for item in found)
        self._units["read_unit"] += units if wanted.get("ConsistentRead") else units / 2
        self._units["items_read"] += sum(map(bool, found))
        return {"Responses": {table: [item for item in found if item]}, "UnprocessedKeys": {}}

    def transact_write_items(self, request: dict) -> dict:
        actions = [each for action in request["TransactItems"] for each in action.items()]
        keys = [_key(action.get("Item") or action["Key"]) for _, action in actions]
        if not len(set(keys)) == len(keys) <= 100:
            raise ServiceError("ValidationException", "over 100 actions, or two on one item")
        passed = [self._holds(action, key) for (_, action), key in zip(actions, keys, strict=True)]
        if not all(passed):
            self._units["write_unit"] += 2 * sum(
                _write_units(self._items.get(key), action.get("Item"))
                for (_, action), key in zip(actions, keys, strict=True)
            )
            self._units["conflicts"] += 1
            reasons = [{"Code": "None" if each else "ConditionalCheckFailed"} for each in passed]
            raise ServiceError("TransactionCanceledException", CancellationReasons=reasons)
        for (kind, action), key in zip(actions, keys, strict=True):
            if kind == "ConditionCheck":
                self._units["write_unit"] += 2 * _write_units(self._items.get(key))
            else:
                self._store(key, self._updated(action, key) if kind == "Update" else action.get("Item"), 2)
        # A breaker's record is written alone, and last when the run has long been idle.
        if len(actions) > 1:
            self._moments["last transaction"] = time.time()
        return {}

    def query(self, request: dict) -> dict:
        order, values = self._orders[request.get("IndexName")], request["ExpressionAttributeValues"]
        condition = _KEY_CONDITION.fullmatch(request["KeyConditionExpression"])
        if condition is None or "FilterExpression" in request:
            raise ServiceError("ValidationException", "the double does not know this query")
        partition, low, high = (name and _value(values[name]) for name in condition.groups())
        rows, forward = order.partitions.get(partition, []), request.get("ScanIndexForward", True)
        start = 0 if low is None else bisect_left(rows, low, key=itemgetter(0))
        end = len(rows) if high is None else bisect_right(rows, high, key=itemgetter(0))
        if after := order.place(request.get("ExclusiveStartKey")):
            if forward:
                start = bisect_right(rows, after[1])
            else:
                end = bisect_left(rows, after[1])
        items, size, reply = [], 0, {}
        for position in range(start, end) if forward else range(end - 1, start - 1, -1):
            items.append(order.project(self._items[rows[position][1]]))
            size += size_of(items[-1])
            if len(items) == request.get("Limit") or size >= PAGE_BYTES:
                reply["LastEvaluatedKey"] = {name: items[-1][name] for name in ("pk", "sk", *order.names)}
                break
        self._units["read_unit"] += (math.ceil(size / 4096) or 1) / (
            1 if request.get("ConsistentRead") else 2
        )
        self._units["items_read"] += len(items)
        return reply | {"Items": items, "Count": len(items), "ScannedCount": len(items)}

    def _holds(self, action: dict, key: tuple[str, str]) -> bool:
        condition, item = action.get("ConditionExpression"), self._items.get(key)
        if condition == "attribute_not_exists(pk)":
            return item is None
        if condition == "rev = :rev":
            return item is not None and item.get("rev") == action["ExpressionAttributeValues"][":rev"]
        if condition is not None:
            raise ServiceError("ValidationException", f"the double does not know the condition {condition}")
        return True

    def _updated(self, action: dict, key: tuple[str, str]) -> dict:
        item, values = dict(self._items.get(key, action["Key"])), action["ExpressionAttributeValues"]
        settings, additions = _UPDATE.fullmatch(action["UpdateExpression"]).groups()
        for name, only_new, default, value in _SETTING.findall(settings):
            if not (only_new and name in item):
                item[name] = values[default or value]
        for name, value in map(str.split, additions.split(", ")):
            item[name] = {"N": str(int(item.get(name, {"N": 0})["N"]) + int(values[value]["N"]))}
        return item

    def _store(self, key: tuple[str, str], item: dict | None, price: int = 1) -> None:
        old = self._items.pop(key, None)
        if item is not None:
            self._items[key] = item
        self._units["write_unit"] += price * _write_units(old, item)
        self._units["index_write_unit"] += sum(order.move(old, item) for order in self._orders.values())
