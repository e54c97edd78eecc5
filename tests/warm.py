"""Warm interpreters, which import the libraries once and then fork a real process for each command or worker.

The fork gets the arguments, folder, environment, open files and signals of a small stand-in (stand_in.py), which ends
as the fork does. It shares the warm interpreter's imports and hash seed, so a test of those is marked `cold`.
"""

import atexit
import fcntl
import gc
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

import forkyard
from forkyard.processes.environment import minimal_environment

STAND_IN = [sys.executable, "-I", "-S", str(Path(__file__).with_name("stand_in.py"))]
# Python and the libraries read these as they load, so a fork cannot have other values than its warm interpreter.
READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_", "HOME", "TMPDIR", "HF_", "TRANSFORMERS_", "CUDA_", "OMP_")
SESSION_VARIABLES = dict(os.environ)
WORKER_VARIABLES = minimal_environment([])

enabled = False  # conftest.py sets it for each test
started = ExitStack()
addresses = {}
exit_status = None  # in a fork, once its command has ended


def start_alike(ours, theirs):
    return all(ours.get(name) == theirs.get(name) for name in {*ours, *theirs} if name.startswith(READ_AT_START))


def address_of(kind):
    """Start that warm interpreter on first use. It ends when its standard input is closed."""
    if kind not in addresses:
        address = f"{started.enter_context(tempfile.TemporaryDirectory())}/socket"
        workers = "" if kind == "worker" else address_of("worker")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen(128)
            process = subprocess.Popen(
                [sys.executable, "-P", __file__, kind, str(listener.fileno()), workers],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env=WORKER_VARIABLES if kind == "worker" else SESSION_VARIABLES,
                start_new_session=True,
            )
        started.enter_context(process)
        addresses[kind] = address
    return addresses[kind]


def command(arguments, variables=os.environ):
    """The command line that runs `forkyard` with these arguments, in a fork where that makes no difference."""
    arguments = [str(argument) for argument in arguments]
    if not enabled or not start_alike(variables, SESSION_VARIABLES):
        return [sys.executable, "-m", "forkyard", *arguments]
    needs_torch = arguments[:1] in (["train"], ["rerank"]) or any("hf/" in argument for argument in arguments)
    on_cpu = variables.get("CUDA_VISIBLE_DEVICES") == ""  # CUDA does not survive a fork
    kind = "training" if needs_torch and on_cpu else "command"
    return [*STAND_IN, address_of(kind), "forkyard", *arguments]


def fork_workers_too():
    """A worker that is shielded from files or ports has another command, and still starts an interpreter."""
    from forkyard.processes.forks import ForkServer
    from forkyard.processes.serving import COMMAND

    original = ForkServer.__init__

    def init(self, *arguments, **options):
        original(self, *arguments, **options)
        if enabled and tuple(self.command) == COMMAND and start_alike(self.variables, WORKER_VARIABLES):
            self.command = [*STAND_IN, address_of("worker"), COMMAND[-1]]

    ForkServer.__init__ = init


def preload(kind):
    gc.disable()
    modules = ["forkyard.worlds.database.preload", "forkyard.worlds.database.engine"]
    if kind != "worker":
        for name in forkyard.__all__:
            getattr(forkyard, name)
        modules += [entry.module for entry in entry_points(group="forkyard.layers")]
        modules += [entry.module for entry in entry_points(group="forkyard.worlds", name="database")]
        for folder in ("cli", "reporting", "service", "viewer", "wire", "worlds.words"):
            package = import_module(f"forkyard.{folder}")
            modules += [module.name for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")]
        modules += ["aiohttp", "openai", "openai.resources", "scipy.special", "uvicorn"]
    if kind == "training":
        modules += ["forkyard.models.local", "peft", "transformers.models.llama.modeling_llama", "torch._dynamo"]
    for name in modules:
        import_module(name)
    build_validators(import_module("forkyard.core.records").Record)
    gc.freeze()
    gc.enable()


def build_validators(record):
    """Otherwise every fork would build them as it first uses them."""
    record.model_rebuild(raise_errors=False)
    for subclass in record.__subclasses__():
        build_validators(subclass)


def accept_forever(listener):
    """Return only in a fork, with the connection to a stand-in."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def supervise(pid, connection):
    """Pass signals on to the process and its exit status back. If the stand-in is killed, so is the process."""

    def report(*_):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            with suppress(OSError):
                connection.send(b"%d" % os.waitstatus_to_exitcode(status))
            os._exit(0)

    signal.signal(signal.SIGCHLD, report)
    report()
    with suppress(OSError):
        while number := connection.recv(1):
            os.kill(pid, number[0])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.killpg(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    os._exit(0)


def take_descriptors(received, numbers):
    out_of_the_way = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in received]
    for descriptor in received:
        os.close(descriptor)
    for descriptor, number in zip(out_of_the_way, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)


def run_for(connection):
    global exit_status
    size, received, _, _ = socket.recv_fds(connection, 4, 64)
    request = connection.recv(int.from_bytes(size), socket.MSG_WAITALL)
    (module, *arguments), folder, variables, numbers = marshal.loads(request)
    pid = os.fork()
    if pid:
        for descriptor in received:
            os.close(descriptor)
        supervise(pid, connection)
    os.setsid()
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # even if the tests run under nohup
    connection.close()
    take_descriptors(received, numbers)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    if module == "forkyard":
        sys.path.insert(0, folder)  # as `python -m` does; workers start with -P
    sys.argv[1:] = arguments
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        exit_status = stop.code
        raise


def leave_quickly():
    """The last exit handler. Taking the preloaded modules apart would cost more than most commands do."""
    if isinstance(exit_status, int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_status)


def main():
    global enabled
    kind, descriptor, workers = sys.argv[1:]
    atexit.register(leave_quickly)
    preload(kind)
    if workers:
        enabled = True
        addresses["worker"] = workers
        fork_workers_too()
    run_for(accept_forever(socket.socket(fileno=int(descriptor))))


if __name__ == "__main__":
    main()
