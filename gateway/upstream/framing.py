"""Cuts a stream of bytes into lines of bounded length."""


class LineTooLong(Exception):
    pass


class LineSplitter:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._unfinished: list[bytes] = []
        self._unfinished_size = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that this chunk completes. A long line is joined once, not once per chunk."""
        *lines, rest = chunk.split(b"\n")
        if lines and self._unfinished:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished, self._unfinished_size = [], 0
        if rest:
            self._unfinished.append(rest)
            self._unfinished_size += len(rest)
        if max(self._unfinished_size, max(map(len, lines), default=0)) > self._limit:
            raise LineTooLong
        return lines
