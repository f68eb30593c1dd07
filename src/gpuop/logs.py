"""Writes logs to stderr, as one JSON object on each line.

It uses only the standard library, because every node program pays for this module's imports at each start.
"""

import json
import logging
from datetime import UTC, datetime

_JSON = json.JSONEncoder(default=str)


class _JsonLines(logging.Formatter):
    """Formats a log record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
        entry = {"level": record.levelname.lower(), "ts": when, "msg": record.getMessage()}
        entry |= getattr(record, "fields", {})
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return _JSON.encode(entry)


class _Log:
    """A logger whose keyword arguments become fields of the JSON entry."""

    def __init__(self) -> None:
        self.logger = logging.getLogger("gpuop")

    def debug(self, message: str, /, **fields: object) -> None:
        self.logger.debug(message, extra={"fields": fields})

    def info(self, message: str, /, **fields: object) -> None:
        self.logger.info(message, extra={"fields": fields})

    def warning(self, message: str, /, exc_info: bool = False, **fields: object) -> None:
        self.logger.warning(message, exc_info=exc_info, extra={"fields": fields})

    def error(self, message: str, /, **fields: object) -> None:
        self.logger.error(message, extra={"fields": fields})


log = _Log()


def configure(level: str = "info") -> None:
    # No entry shows the caller, thread or process. The logging manual gives these switches to skip collecting them.
    logging._srcfile, logging.logThreads, logging.logProcesses, logging.logMultiprocessing = None, False, False, False
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    log.logger.handlers, log.logger.propagate = [handler], False
    log.logger.setLevel(level.upper())
