import os
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from gpuop.cli.options import Namespace
from gpuop.cli.terminal import tell
from gpuop.model.names import DEFAULT_NAMESPACE
from gpuop.model.problems import BadInput


def render(
    files: Annotated[
        list[str],
        typer.Option(
            "--filename",
            "-f",
            metavar="FILE",
            help="A ClusterPolicy, NVIDIADrivers, Nodes, ConfigMaps; repeatable; - is stdin.",
        ),
    ],
    namespace: Namespace = DEFAULT_NAMESPACE,
    show_nodes: Annotated[bool, typer.Option("--show-nodes", help="Add each Node as it would be labelled.")] = False,
) -> None:
    """Print the objects that the operator would create, with no cluster."""
    from gpuop.decide.preview import preview
    from gpuop.model.inputs import read_inputs
    from gpuop.model.yaml_text import dump_documents

    inputs = read_inputs(_read_all(files), namespace)
    result = preview(inputs, namespace, os.environ, datetime.now(UTC))
    sys.stdout.buffer.write(dump_documents(result.objects + (result.nodes if show_nodes else [])).encode())
    for problem, nodes in result.problems.items():
        more = f" and {len(nodes) - 5} more" if len(nodes) > 5 else ""
        where = f"{', '.join(nodes[:5])}{more}: " if nodes else ""
        tell(f"{'warning' if problem.warning else 'problem'}: {where}{problem.cause} {problem.cure}")
    if not all(problem.warning for problem in result.problems):
        raise typer.Exit(1)


def _read_all(files: list[str]) -> list[tuple[str, bytes]]:
    from gpuop.model.yaml_text import MAX_BYTES

    contents, errors = [], []
    for name in files:
        try:
            with sys.stdin.buffer if name == "-" else Path(name).open("rb") as stream:
                contents.append(("stdin" if name == "-" else name, stream.read(MAX_BYTES + 1)))
        except (OSError, ValueError) as error:
            errors.append(f"{name}: cannot read it ({getattr(error, 'strerror', error)}); give -f a YAML or JSON file")
    if errors:
        raise BadInput(*errors)
    return contents
