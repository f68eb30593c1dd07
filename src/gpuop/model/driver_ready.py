"""The file `driver-ready`: KEY=value lines in which the validator tells other pods where the driver is.

`operands/scripts/load-driver-env.sh` reads it too.
"""

from collections.abc import Mapping


def driver_ready_text(variables: Mapping[str, str]) -> str:
    return "".join(f"{key}={value}\n" for key, value in variables.items())


def read_driver_ready(text: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition("=") for line in text.splitlines())}
