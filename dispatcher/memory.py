"""Giving freed memory back to the system."""

import asyncio
import ctypes

_INTERVAL = 10  # seconds


async def keep_heap_trimmed() -> None:
    """glibc keeps every page of the heap that was once touched, and uvloop touches ever new ones.

    It takes 256 KB for each TLS connection and uses the first few, wherever the block lands.
    """
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it
    while trim:
        await asyncio.sleep(_INTERVAL)
        trim(0)
