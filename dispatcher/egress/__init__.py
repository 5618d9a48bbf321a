"""The only way out to a receiver: URL and address rules, the resolver, and the HTTP client."""

from dispatcher.egress.client import Egress
from dispatcher.egress.request import Target, check_header, parse_url

__all__ = ["Egress", "Target", "check_header", "parse_url"]
