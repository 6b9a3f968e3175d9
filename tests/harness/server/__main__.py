"""A scripted MCP server: `python -I -S server FOLDER [http]`. Standard library only."""

import sys

from core import Server

server = Server(sys.argv[1])
if sys.argv[2:] == ["http"]:
    from over_http import serve
else:
    from over_stdio import serve
serve(server)
