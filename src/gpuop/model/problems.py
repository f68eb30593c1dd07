"""What is wrong, in words that a person can act on."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Problem:
    """The text never names a node, so that nodes with the same trouble share one entry."""

    reason: str
    cause: str
    cure: str
    warning: bool = False
    """A warning leaves the policy ready."""


UPGRADING = Problem("Upgrading", "The node's driver is being replaced.", "Wait.")


class BadInput(Exception):
    """Everything that is wrong with what the user wrote, a message a mistake."""

    def __init__(self, *messages: str) -> None:
        super().__init__("; ".join(messages))
        self.messages = messages
