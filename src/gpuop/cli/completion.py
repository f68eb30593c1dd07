import os
from enum import StrEnum

_ASKED_BY_THE_SHELL = "_GPUOP_COMPLETE"


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


def completion(shell: Shell) -> None:
    """Print the completion script for bash, zsh or fish.

    \b
    Examples:
      source <(gpuop completion bash)    # in ~/.bashrc
      source <(gpuop completion zsh)     # in ~/.zshrc, after compinit
      gpuop completion fish > ~/.config/fish/completions/gpuop.fish
    """
    from typer.completion import get_completion_script  # type: ignore[attr-defined]

    print(get_completion_script(prog_name="gpuop", complete_var=_ASKED_BY_THE_SHELL, shell=shell.value))


def prepare_to_complete() -> None:
    if _ASKED_BY_THE_SHELL in os.environ:
        from typer.completion import completion_init  # type: ignore[attr-defined]

        completion_init()
