"""Fresh kernels that have the libraries imported already, which saves seconds a notebook.

One process imports them and does nothing else. Each kernel is a fork of it, so no notebook sees
what another did. Only Linux forks safely; elsewhere kernels start as usual.
"""

import atexit
import gc
import importlib
import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, cast

from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning.local_provisioner import LocalProvisioner

ENVIRONMENT = {
    "JUPYTER_PREFER_ENV_PATH": "1",  # or the user's own python3 kernel wins
    "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    "HF_HUB_VERBOSITY": "error",
}
FOR_PAGES = ["ipykernel.kernelapp", "lesion_audit.report.page", "lesion_audit.report.plots"]
FOR_FITTING = ["lesion_audit.models.reference"]
FOR_NETWORKS = ["lesion_audit.vision.backbones"]


@cache
def manager(fits: bool, networks: bool) -> type[AsyncKernelManager]:
    """Starts importing at once, so ask early. `fits` adds scikit-learn, and `networks` torch."""
    if sys.platform != "linux":
        return AsyncKernelManager
    modules = [*FOR_PAGES, *(FOR_FITTING if fits else []), *(FOR_NETWORKS if networks else [])]
    ours, theirs = Pipe()
    with theirs:
        started = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), *modules],
            stdin=subprocess.DEVNULL,
            env=os.environ | ENVIRONMENT,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # Ctrl-C is for the command, whose end ends this too
        )
    atexit.register(started.kill)

    class Forking(LocalProvisioner):
        async def launch_kernel(self, cmd: list[str], **options: Any) -> Any:
            arguments = [*cmd[cmd.index("-f") :], f"--IPKernelApp.parent_handle={started.pid}"]
            try:
                ours.send((arguments, options["env"], Path.cwd()))
                self.pid = self.pgid = ours.recv()
            except (EOFError, OSError) as error:
                raise RuntimeError("No kernel could be started") from error
            self.process = cast(Any, _Fork(self.pid))
            return self.connection_info

    class Manager(AsyncKernelManager):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options)
            self.provisioner = Forking(kernel_spec=self.kernel_spec, parent=self)

    return Manager


class _Fork:
    """What a provisioner asks of a `Popen`."""

    stdin = stdout = stderr = None

    def __init__(self, pid: int) -> None:
        self.pid = pid

    def poll(self) -> int | None:
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return 0
        return None

    wait = poll  # asked only once it has ended

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)


def _serve(connection: Connection, modules: list[str]) -> list[str]:
    """Returns only in a fork, with its kernel's arguments."""
    for name in modules:
        with suppress(Exception):  # the notebook that needs it will say what is wrong
            importlib.import_module(name)
    gc.freeze()  # or each kernel would scan, and so copy, all that was imported
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that an ended kernel is gone at once
    with connection, suppress(EOFError, ConnectionError):
        while True:
            arguments, environment, folder = connection.recv()
            if pid := os.fork():
                connection.send(pid)
                continue
            os.setsid()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.chdir(folder)
            os.environ.clear()
            os.environ.update(environment)
            return arguments
    os._exit(0)


if __name__ == "__main__":
    sys.argv[1:] = _serve(Connection(int(sys.argv[1])), sys.argv[2:])
    importlib.import_module("ipykernel.kernelapp").launch_new_instance()
