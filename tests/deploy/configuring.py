"""Give a deployed stack queues to work on."""

import json
from pathlib import Path
from subprocess import CompletedProcess

from tests.deploy.ministack import Account, Stack


def create_pair(account: Account, name: str, *, fifo: bool = False) -> dict[str, str]:
    suffix = ".fifo" if fifo else ""
    options = {"Attributes": {"FifoQueue": "true", "ContentBasedDeduplication": "true"}} if fifo else {}
    return {
        f"{role}_queue": account.sqs.create_queue(QueueName=f"{name}-{role}{suffix}", **options)["QueueUrl"]
        for role in ("retry", "source")
    }


def by_name(pair: dict[str, str]) -> dict[str, str]:
    return {setting: url.rpartition("/")[2] for setting, url in pair.items()}


def push(
    stack: Stack, directory: Path, settings: dict | None = None, **interfaces: dict
) -> CompletedProcess[str]:
    file = directory / "redriver.yaml"
    file.write_text(json.dumps({"version": 1, "interfaces": interfaces, **(settings or {})}))
    return stack.cli("config", "push", file)
