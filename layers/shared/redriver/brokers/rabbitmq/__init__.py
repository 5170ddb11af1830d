"""RabbitMQ over AMQP 0-9-1. Importing this package imports pika."""

from redriver.brokers.rabbitmq.broker import RabbitBroker

__all__ = ["RabbitBroker"]
