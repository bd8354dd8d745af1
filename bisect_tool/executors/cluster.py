"""The executor for an existing Dask cluster. Nothing is assumed of its file systems."""

import importlib.metadata
import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import dask.config
from distributed import Client, KilledWorker, as_completed
from distributed.comm.addressing import get_address_host_port

from bisect_tool.errors import SetupError, UsageError
from bisect_tool.executors.workers import SESSION, close_workers
from bisect_tool.text import listed, printable, quoted

T = TypeVar("T")
R = TypeVar("R")
PACKAGE = "bisect-model"
CONNECT_SECONDS = 15
TASKS_A_THREAD = 2


@contextmanager
def connected(address: str, announce: Callable[[str], None]) -> Iterator["Cluster"]:
    shown = quoted(address)
    for name in ("distributed", "distributed.client"):  # Whatever matters comes back as an error.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        get_address_host_port(address)  # A client that is given a bad address takes half a minute to close.
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (ValueError, TypeError, KeyError) as error:
        raise UsageError(f"--cluster {shown}: {printable(str(error), 200)}. Expected tcp://HOST:8786.") from None
    except OSError:
        raise SetupError(f"No Dask scheduler answers at {shown}. Start one with: dask scheduler") from None
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        if not client.nthreads():
            announce("Waiting for a worker to join the cluster")
            client.wait_for_workers(1)
        _check_installs(client)
        try:
            yield Cluster(client)
        finally:
            with suppress(Exception):  # The cluster may be what went wrong.
                client.run(close_workers, SESSION, on_error="ignore")


def _check_installs(client: Client) -> None:
    ours = importlib.metadata.version(PACKAGE)
    found = client.run(importlib.metadata.version, PACKAGE, on_error="return")
    try:
        found["the scheduler"] = client.run_on_scheduler(importlib.metadata.version, PACKAGE)
    except importlib.metadata.PackageNotFoundError:
        found["the scheduler"] = None
    if others := [printable(name) for name, version in found.items() if version != ours]:
        raise SetupError(f"{PACKAGE} {ours} is not installed on {listed(others)}. Install it there, and restart Dask.")


def _kept(value: T) -> T:
    return value


class Cluster:
    """The executor that sends tasks to a Dask scheduler."""

    shares_files = False

    def __init__(self, client: Client) -> None:
        self._client = client

    def map(self, function: Callable[[Any, T], R], common: object, tasks: Iterable[T]) -> Iterator[tuple[T, R | None]]:
        """The scheduler gives a lost worker's tasks to another."""
        client, waiting = self._client, as_completed(loop=self._client.loop)
        running: dict[object, T] = {}

        def finished() -> tuple[T, R | None]:
            future = next(waiting)
            task = running.pop(future.key)
            try:
                return task, future.result()
            except KilledWorker:
                return task, None

        try:
            shared = client.submit(_kept, common, pure=False)  # Unlike scattered data, a task outlives its worker.
            for task in tasks:
                future = client.submit(function, shared, task, pure=False)
                running[future.key] = task
                waiting.add(future)
                while len(running) >= TASKS_A_THREAD * max(sum(client.nthreads().values()), 1):
                    yield finished()
            while running:
                yield finished()
        except (CancelledError, OSError, RuntimeError):
            if client.status == "running":
                raise
            raise SetupError("The connection to the cluster's scheduler was lost.") from None
