"""Stands in for `python -m MODULE`: a warm interpreter (see warm.py) forks a process that does the work.

Usage: python -I -S stand_in.py SOCKET MODULE ARGUMENT... It starts often, so it imports only built-in modules.
"""

import _signal
import _socket
import marshal
import os
import sys


def inherited_descriptors():
    listed = [int(name) for name in os.listdir("/dev/fd")]  # noqa: PTH208
    return [number for number in listed if os.path.exists(f"/dev/fd/{number}")]  # noqa: PTH110


def main():
    address, *command = sys.argv[1:]
    descriptors = inherited_descriptors()
    request = marshal.dumps((command, os.getcwd(), dict(os.environ), descriptors))  # noqa: PTH109
    rights = b"".join(number.to_bytes(4, sys.byteorder) for number in descriptors)
    server = _socket.socket(_socket.AF_UNIX)
    server.connect(address)
    server.sendmsg([len(request).to_bytes(4)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    server.sendall(request)
    for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP):
        _signal.signal(number, lambda number, frame: server.send(bytes([number])))
    status = int(server.recv(16))
    if status < 0:
        if -status != _signal.SIGKILL:
            _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


if __name__ == "__main__":
    main()
