"""Ids that look like random UUIDs. The ``uuid`` module is slow to import and to call."""

_VARIANT = dict(zip("0123456789abcdef", "89ab" * 4, strict=True))


def uuid_from(digits: str) -> str:
    """Write the first 32 hex digits as a UUID, marked as version 4 for receivers that check."""
    variant = _VARIANT[digits[16]]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:32]}"
