"""How a server can fail us. A message here may reach an agent; `stderr` is for operators only."""

from gateway.errors import Unreachable


class ServerFailure(Unreachable):
    outcome = "unavailable"

    def __init__(self, server: str, problem: str, stderr: list[str] | None = None) -> None:
        super().__init__(f'server "{server}" {problem}', stderr=stderr or [])
        self.problem = problem


class NotReached(ServerFailure):
    def __init__(self, server: str, cause: str) -> None:
        super().__init__(server, f"could not be reached: {cause}")


class TimedOut(ServerFailure):
    outcome = "timeout"


class BadAnswer(ServerFailure):
    outcome = "protocol_error"


class HttpRefusal(BadAnswer):
    def __init__(self, server: str, http_status: int, advice: str = "") -> None:
        super().__init__(server, f"answered with HTTP {http_status}{advice}")
        self.http_status = http_status


class SessionLost(ServerFailure):
    """The server refused a request before running it, so sending it again is safe."""

    def __init__(self, server: str) -> None:
        super().__init__(server, "no longer knows its session")


class NeedsAuth(ServerFailure):
    def __init__(self, server: str, challenge: str = "") -> None:
        super().__init__(server, "refused its credentials or needs authorization (HTTP 401)")
        self.challenge = challenge
