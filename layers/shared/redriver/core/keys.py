"""Where an item is in the ledger."""

import zlib
from typing import NamedTuple

INDEX_SHARDS = 4


class Key(NamedTuple):
    partition: str
    item: str


def shard_of(text: str) -> int:
    return zlib.crc32(text.encode()) % INDEX_SHARDS
