"""Messages for a person. They go to stderr, and what they quote cannot steer the terminal."""

import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from gpuop.model.problems import Problem


def printable(text: str) -> str:
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr)


def tell_problems(problems: Mapping[Problem, Sequence[str]]) -> int:
    """A line each, with the nodes that have it. Returns the exit status."""
    for problem, nodes in problems.items():
        more = f" and {len(nodes) - 5} more" if len(nodes) > 5 else ""
        where = f"{', '.join(nodes[:5])}{more}: " if nodes else ""
        tell(one_line(f"{'warning' if problem.warning else 'problem'}: {where}{problem.cause} {problem.cure}"))
    return int(not all(problem.warning for problem in problems))


def one_line(text: str) -> str:
    return text.replace("\n", r"\n")


def fail(status: int, *messages: str) -> NoReturn:
    for message in messages:
        tell(f"error: {message}")
    sys.exit(status)
