"""The MCP SDK takes a second to import, so it is loaded only when something needs it."""

import asyncio
import importlib

_loaded: set[str] = set()


async def load(module: str) -> None:
    """Import a module of the SDK without holding up calls. An `import` after this is free."""
    if module not in _loaded:
        await asyncio.to_thread(importlib.import_module, module)
        _loaded.add(module)
