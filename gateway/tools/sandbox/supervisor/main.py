"""The supervisor's life: start the command, watch it, and leave nothing of it behind.

The gateway holds the other end of a pipe, the lifeline. When that closes, because the gateway
stops the command or is itself killed, the command is ended.

An unconfined command that tidies up with `pkill` must not take the supervisor with it. So the
supervisor ignores the polite signals, and the command's text is not among its arguments.
"""

import marshal
import os
import resource
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from gateway.tools.sandbox.supervisor import kernel
from gateway.tools.sandbox.supervisor.broker import Broker
from gateway.tools.sandbox.supervisor.launch import Launch
from gateway.tools.sandbox.supervisor.watchdog import ProcessTree, Watchdog

_IGNORED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


def main(lifeline: int) -> int:
    """Run the `Launch` that comes on stdin, and return the command's exit status."""
    launch = Launch(*marshal.loads(sys.stdin.buffer.read()))
    os.set_inheritable(lifeline, False)
    for number in _IGNORED:
        signal.signal(number, signal.SIG_IGN)
    kernel.adopt_orphans()
    for namespace in launch.namespaces:
        kernel.join_namespace(namespace)
        os.close(namespace)
    if launch.landlock:
        kernel.drop_capabilities()  # the broker must have no more rights than the command
    if launch.scratch:
        os.mkdir(launch.scratch, 0o700)
    try:
        return _supervise(launch, lifeline)
    finally:
        if launch.scratch:
            _remove_tree(launch.scratch)


def _supervise(launch: Launch, lifeline: int) -> int:
    tree = ProcessTree()
    watchdog = Watchdog(launch, tree)
    child_ended, alarm = socket.socketpair()
    alarm.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(alarm.fileno(), warn_on_full_buffer=False)
    ours, theirs = socket.socketpair()
    if not (command := os.fork()):
        _become_command(launch, watchdog, theirs)
    try:
        theirs.close()
        events = select.poll()
        _, notifications, _, _ = socket.recv_fds(ours, 1, 1)
        for descriptor in (lifeline, child_ended.fileno(), *notifications):
            events.register(descriptor, select.POLLIN)
        broker = Broker(launch, tree)
        while (status := _exit_status(command)) is None:
            if breach := watchdog.check():
                print(breach, file=sys.stderr)
                return 1
            for descriptor, event in events.poll(watchdog.pause * 1000):
                if descriptor == lifeline:
                    return 128 + signal.SIGKILL
                if descriptor == child_ended.fileno():
                    child_ended.recv(4096)
                elif event & select.POLLIN:
                    broker.answer(descriptor)
        if status and watchdog.is_disk_full():  # RLIMIT_FSIZE ended the command before a check did
            print("disk", file=sys.stderr)
        return status
    finally:
        _end_all(command, tree)


def _become_command(launch: Launch, watchdog: Watchdog, supervisor: socket.socket) -> NoReturn:
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in (*_IGNORED, signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores the last two
            signal.signal(number, signal.SIG_DFL)
        # If the machine runs out of memory all the same, the kernel ends the command first.
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
        os.chdir(launch.cwd)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        if launch.landlock:
            kernel.restrict_paths(
                [*launch.landlock, (f"/proc/{os.getpid()}", "read")], launch.landlock_version
            )
            socket.send_fds(supervisor, [b"."], [kernel.filter_calls(launch.seccomp)])
        os.dup2(1, 2)
        for kind, limit in watchdog.resource_limits().items():
            with suppress(ValueError, OSError):  # the limit in force is lower already
                resource.setrlimit(kind, (limit, limit))
        os.execve(launch.argv[0], launch.argv, launch.env)
    except OSError as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        os._exit(126)


def _exit_status(command: int) -> int | None:
    """Collect the children that have ended. The status is a shell's: 128 + n for signal n."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == command:
            status = os.waitstatus_to_exitcode(ended[1])
            return status if status >= 0 else 128 - status
    return None


def _end_all(command: int, tree: ProcessTree) -> None:
    """Kill and collect until nothing is left that can be killed."""
    targets = [-command, *tree.members()]
    with suppress(ChildProcessError):  # raised once no child is left
        while sum(map(_kill, targets)):
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            targets = tree.members()


def _kill(target: int) -> bool:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(target, signal.SIGKILL)
        return True
    return False


def _remove_tree(path: str) -> None:
    with suppress(OSError):
        return os.rmdir(path)
    import shutil  # slow to import, and most commands leave nothing

    os.chmod(path, 0o700)
    for parent, folders, _ in os.walk(path):
        for folder in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(folder):
                os.chmod(folder, 0o700)
    shutil.rmtree(path, ignore_errors=True)
