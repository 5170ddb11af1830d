"""Writing finished records, which TTL has removed from the ledger, to the bucket."""

import gzip
import json
from collections import defaultdict
from collections.abc import Iterable

from redriver.core.records import Expired
from redriver.core.text import digest, iso_time
from redriver.ports import Bucket

VERSION = 1


def archive(bucket: Bucket, records: Iterable[Expired]) -> int:
    """Files are named for their records, so a batch that is delivered twice is stored once."""
    folders: dict[str, list[Expired]] = defaultdict(list)
    for record in records:
        folders[f"archive/{record.kind}/dt={iso_time(record.at)[:10]}"].append(record)
    for folder, members in folders.items():
        lines = (
            json.dumps({"v": VERSION, "record_id": each.id, "kind": each.kind, **each.fields})
            for each in members
        )
        data = gzip.compress("".join(f"{line}\n" for line in lines).encode(), mtime=0)
        bucket.create(f"{folder}/{digest(*(each.id for each in members))}.jsonl.gz", data)
    return sum(map(len, folders.values()))
