"""Messages for a person. They go to stderr, and what they quote cannot steer the terminal."""

import sys
from typing import NoReturn


def printable(text: str) -> str:
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr)


def fail(status: int, *messages: str) -> NoReturn:
    for message in messages:
        tell(f"error: {message}")
    sys.exit(status)
