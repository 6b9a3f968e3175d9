"""The error for a server that must be authorized again."""

from gateway.upstream.failures import NeedsAuth, ServerFailure


class NotAuthorized(NeedsAuth):
    """There is no usable token, and none can be had by a refresh."""

    def __init__(self, server: str, cause: str = "it has no usable OAuth token") -> None:
        problem = f"needs authorization ({cause}); run: cedargate mcp auth {server}"
        ServerFailure.__init__(self, server, problem)
        self.challenge = ""
