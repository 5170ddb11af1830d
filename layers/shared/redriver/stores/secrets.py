"""The secrets port on Secrets Manager."""

from redriver.aws import Clients, translated
from redriver.core.errors import BrokerError


class SecretsManager:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients

    def read(self, name: str) -> str:
        region = name.split(":")[3] if name.startswith("arn:") and name.count(":") >= 6 else None
        with translated(BrokerError, f"read the secret {name}"):
            found = self._clients.get("secretsmanager", region).get_secret_value(SecretId=name)
        text: str = found.get("SecretString", "")
        return text
