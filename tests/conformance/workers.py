"""Runs operators in processes of their own, so that a crash costs only the operator that caused it."""

from __future__ import annotations

import gc
import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import torch

from .batches import run_operator
from .cases import Draw
from .catalogue import all_operators
from .judge import Outcome, Verdict

Report = Callable[[str, list[Outcome], float], None]


def run_all(names: list[str], device: str, draw: Draw, jobs: int, report: Report) -> None:
    """Calls `report` with each operator's outcomes and seconds as it finishes. Ctrl-C starts no more."""
    waiting = iter(names)
    with ThreadPoolExecutor(jobs) as threads:
        try:
            for future in [threads.submit(_serve, waiting, device, draw, report) for _ in range(jobs)]:
                future.result()
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # `timeout` sends it twice
            print(f"Interrupted, with {len(list(waiting))} operators not started.", flush=True)


def _serve(waiting: Iterator[str], device: str, draw: Draw, report: Report) -> None:
    worker = _start_worker()
    for name in waiting:
        start = time.monotonic()
        try:
            outcomes = worker.submit(_run_and_synchronize, name, device, draw).result()
        except Exception as error:  # the process died, or its GPU context is no longer usable
            outcomes = [Outcome(Verdict.WRONG, name, f"crashed: {error!r}")]
            worker.shutdown()
            worker = _start_worker()
        report(name, outcomes, time.monotonic() - start)
    worker.shutdown()


def _start_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=_prepare_worker)


def _prepare_worker() -> None:
    os.setpgrp()  # so that Ctrl-C reaches only the parent
    torch.set_num_threads(1)
    all_operators()
    gc.freeze()  # the collector would otherwise walk the OpInfos again and again
    logging.disable(logging.CRITICAL)
    # Export prints the graph of each trace that fails. The error itself is in the outcome.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _run_and_synchronize(name: str, device: str, draw: Draw) -> list[Outcome]:
    outcomes = run_operator(name, device, draw)
    if device == "cuda":
        torch.cuda.synchronize()
    return outcomes
