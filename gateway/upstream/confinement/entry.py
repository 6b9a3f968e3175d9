"""The first program inside a confinement. It opens the proxy's port, and then becomes the server.

Only a process in the new network namespace can make a socket there, so it makes one and passes it
out to the gateway. It is run as a script, and imports nothing of the gateway.
"""

import os
import signal
import socket
import sys


def main() -> None:
    channel, port, program = sys.argv[1:4]
    with (
        socket.socket(fileno=int(channel)) as gateway,
        socket.create_server(("127.0.0.1", int(port))) as listener,
    ):
        # This fails if the gateway has died meanwhile, so the server never starts without it.
        socket.send_fds(gateway, [b"."], [listener.fileno()])
    # uvloop hands on whatever is inheritable, and a folder's descriptor would lead out.
    # Some builds of Python close a range one number at a time, so it must not be the widest.
    os.closerange(3, max(int(one.name) for one in os.scandir("/proc/self/fd")) + 1)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which exec would keep.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(program, sys.argv[3:])
    except OSError as error:
        sys.exit(f"{program} cannot be run: {error.strerror}")


if __name__ == "__main__":
    main()
