"""The only way out to a receiver: URL and address rules, the resolver, and the HTTP client."""

from dispatcher.egress.client import Egress
from dispatcher.egress.request import Target, parse_url

__all__ = ["Egress", "Target", "parse_url"]
