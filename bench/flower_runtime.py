"""Runs examples/flower_app through a SuperLink and 20 SuperNodes on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

APP = Path(__file__).resolve().parent.parent / "examples" / "flower_app"
HOST, NODE_COUNT, STARTUP_TIMEOUT_SECONDS = "127.0.0.1", 20, 120


def find_free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def wait_until_listening(port: int) -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with socket.socket() as client:
            if client.connect_ex((HOST, port)) == 0:
                return
        time.sleep(0.5)
    raise TimeoutError(f"no SuperLink on port {port} after {STARTUP_TIMEOUT_SECONDS} s")


def start_server(stack: ExitStack, command: str, port: int, *arguments: str) -> None:
    options = ["--insecure", "--host", HOST, "--port", str(port), *arguments]
    process = subprocess.Popen(
        [command, *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    stack.enter_context(process)
    stack.callback(process.terminate)


if __name__ == "__main__":
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ |= {
            "FLWR_HOME": str(home),
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "OMP_NUM_THREADS": "1",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        link_port, *node_ports = find_free_ports(1 + NODE_COUNT)
        address = f"{HOST}:{link_port}"
        (home / "config.toml").write_text(
            f'[superlink.loopback]\naddress = "{address}"\ninsecure = true\n'
        )
        start_server(
            stack, "flower-superlink", link_port, "--disable-runtime-dependency-installation"
        )
        wait_until_listening(link_port)
        for index, port in enumerate(node_ports):
            node_options = "--superlink", address, "--node-config", f"partition-id={index}"
            start_server(stack, "flower-supernode", port, *node_options)
        for strategy in sys.argv[1:] or ["FedFilterL2", "MultiKrum"]:
            options = "--run-config", f"strategy='{strategy}'", "--stream"
            subprocess.run(["flwr", "run", APP, "loopback", *options], check=True)
