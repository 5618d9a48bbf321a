"""Signed webhooks from a SQLite outbox table."""
