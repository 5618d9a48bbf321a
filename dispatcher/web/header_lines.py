"""Headers as people type them. The command line imports this too, so it must stay light."""

import re

from dispatcher.errors import Invalid


def parse_header_lines(text: str) -> dict[str, str]:
    """One ``Name: value`` a line. A refusal quotes no line, since one may hold a credential."""
    headers = {}
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        name, colon, value = map(str.strip, line.partition(":"))
        if name in headers:
            raise Invalid(f"line {number} repeats an earlier header", field="headers")
        if name and colon:
            headers[name] = value
        elif line.strip():
            raise Invalid(f"line {number} is not in the form Name: value", field="headers")
    return headers
