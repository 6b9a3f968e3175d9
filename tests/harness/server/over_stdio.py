"""One message to a line, and a thread for each request."""

import os
import sys
import threading


def serve(server):
    writing = threading.Lock()

    def send(text):
        with writing:
            sys.stdout.buffer.write(text.encode() + b"\n")
            sys.stdout.buffer.flush()

    for line in sys.stdin.buffer:
        if request := server.receive(line.decode().rstrip("\n")):
            threading.Thread(target=server.answer, args=(request, send), daemon=True).start()
    os._exit(0)
