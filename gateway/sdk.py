"""The MCP SDK takes a second to import, so it is loaded only when something needs it."""

import asyncio
import importlib

_loaded: set[str] = set()


async def load(module: str) -> None:
    """Import an SDK module in a thread, so as not to block calls. A later `import` is instant."""
    if module not in _loaded:
        await asyncio.to_thread(importlib.import_module, module)
        _loaded.add(module)
