"""Queue depth, from the broker's statistics plugin."""

from redriver.brokers.activemq import commands
from redriver.brokers.activemq.connection import Connection
from redriver.brokers.activemq.lease import Lease
from redriver.brokers.activemq.properties import decode_properties
from redriver.brokers.activemq.structures import Destination, JmsMessage, Kind
from redriver.core.message import Header

# The plugin goes by the name alone. Without it, a request to a queue would create that queue and stay
# there, while one to a temporary queue that does not exist is refused.
_PROBE = Destination("ActiveMQ.Statistics.Broker", "temp-queue")


def has_plugin(connection: Connection) -> bool:
    return bool(_ask(connection, _PROBE))


def queue_size(connection: Connection, queue: str) -> int | None:
    """Only where `has_plugin`. Includes messages that consumers hold."""
    reply = _ask(connection, Destination(f"ActiveMQ.Statistics.Destination.{queue}"))
    if reply is None:
        return None
    # The plugin says nothing about a queue that has not been used yet.
    size = reply["size"].value if "size" in reply else 0
    return size if isinstance(size, int) else None


def _ask(connection: Connection, subject: Destination) -> dict[str, Header] | None:
    """None if the broker refuses the request, and empty if it does not reply."""
    message_id = connection.new_message_id()
    replies = Destination(f"{connection.id}:{message_id.sequence}", "temp-queue")
    request = JmsMessage(Kind.MESSAGE, message_id, subject, persistent=False, reply_to=replies)
    create = commands.temporary_queue(connection.id, replies, remove=False)
    not_created, not_sent = connection.call([create, commands.send(request, None)])
    if not_created:
        return None
    reply: dict[str, Header] | None = None
    if not not_sent:
        # The plugin replies before it confirms the request, so there is nothing to wait for.
        lease = Lease(connection, replies).fill(1, wait_seconds=0)
        reply = decode_properties(lease.messages[0].content) if lease.messages else {}
        lease.end([each.id for each in lease.messages])
    connection.call([commands.temporary_queue(connection.id, replies, remove=True)])
    return reply
