"""Threads for queries of the log. A few slow ones would otherwise fill the pool that calls use."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sqlalchemy import Connection

from gateway.store.database import Database

T = TypeVar("T")

_threads = ThreadPoolExecutor(2, thread_name_prefix="reporting")


async def read_apart(database: Database, work: Callable[[Connection], T]) -> T:
    """Like `Database.read`. It shares the interpreter's lock, so `work` should be mostly SQL."""

    def run() -> T:
        with database.reading() as connection:
            return work(connection)

    return await asyncio.get_running_loop().run_in_executor(_threads, run)
