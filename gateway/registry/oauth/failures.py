"""The failure that only a new authorization mends."""

from gateway.upstream.failures import NeedsAuth, ServerFailure


class NotAuthorized(NeedsAuth):
    def __init__(self, server: str, cause: str = "it has no usable OAuth token") -> None:
        problem = f"needs authorization ({cause}); run: cedargate mcp auth {server}"
        ServerFailure.__init__(self, server, problem)
        self.challenge = ""
