"""Signed webhooks from a SQLite outbox table. An app needs ``publish`` at the most."""

from dispatcher.outbox.publish import publish

__all__ = ["publish"]
