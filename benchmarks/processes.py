"""Runs measurements in a process each, so that they compile at the same time but are timed alone."""

from __future__ import annotations

import multiprocessing
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")
Measure = Callable[[Job, AbstractContextManager[object]], Result]


@dataclass
class Turn:
    """Entering it waits until every process is ready, and then for the machine to be free."""

    all_ready: threading.Barrier
    machine: threading.Lock
    was_taken: bool = False

    def __enter__(self) -> None:
        self.was_taken = True
        self.all_ready.wait()
        self.machine.acquire()

    def __exit__(self, *error: object) -> None:
        self.machine.release()


def _measure(measure: Measure[Job, Result], job: Job, turn: Turn) -> Result:
    try:
        return measure(job, turn)
    finally:
        if not turn.was_taken:  # One that fails early must not keep the others waiting.
            turn.all_ready.wait()


def side_by_side(measure: Measure[Job, Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Yields `measure(job, turn)` for each job that succeeds, and then raises the first failure."""
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        turn = Turn(manager.Barrier(len(jobs)), manager.Lock())
        futures = [pool.submit(_measure, measure, job, turn) for job in jobs]
        for future in sorted(futures, key=lambda future: future.exception() is not None):
            yield future.result()
