"""A simulated nvidia-cuda-mps-control: `-d` starts a daemon, and without it stdin goes to that daemon.

Beside its socket the daemon keeps `state.json` for tests to read. A file `client-PID` there is a running client.
"""

import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

pipe, logs = Path(os.environ["CUDA_MPS_PIPE_DIRECTORY"]), Path(os.environ["CUDA_MPS_LOG_DIRECTORY"])
os.chdir(pipe)


def save(state):
    Path("state.draft").write_text(json.dumps(state))
    Path("state.draft").replace("state.json")


def serve(server):
    state = {"pid": os.getpid(), "env": dict(os.environ), "memory": {}, "threads": 100}
    save(state)
    while True:
        connection, _ = server.accept()
        with connection, suppress(ConnectionError):
            command, *words = connection.recv(256).decode().split() or [""]
            clients, answer = [path.name.removeprefix("client-") for path in pipe.glob("client-*")], ""
            with (logs / "control.log").open("a") as log:
                print(f"[Control] Cmd:{command}", *words, file=log)
            if command == "quit":
                Path("control").unlink()
                save(state | {"pid": None, "clients_cut_off": clients})
                return
            if command == "set_default_device_pinned_mem_limit":
                state["memory"][words[0]] = words[1]
            elif command == "set_default_active_thread_percentage":
                state["threads"] = int(words[0])
            else:
                answers = {"get_server_list": "4242" if clients else "", "get_client_list": "\n".join(clients)}
                answer = answers.get(command, f"{state['threads']}.0")
            if command.startswith("set_"):
                save(state)
            connection.send(f"{answer}\n".encode())


def main():
    endpoint = socket.socket(socket.AF_UNIX)
    is_running = endpoint.connect_ex("control") == 0
    if sys.argv[1:] != ["-d"]:
        if not is_running:
            sys.exit("Cannot find MPS control daemon process")
        endpoint.send(sys.stdin.buffer.read())
        print(endpoint.recv(4096).decode(), end="")
    elif is_running:
        sys.exit("An instance of this daemon is already running")
    else:
        Path("control").unlink(missing_ok=True)
        server = socket.socket(socket.AF_UNIX)
        server.bind("control")
        server.listen()
        if os.fork() == 0:
            os.setsid()
            serve(server)


main()
