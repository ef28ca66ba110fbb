"""Run independent jobs in a `ProcessPoolExecutor`, with one process per core.

Each process has one BLAS thread, which is faster than sharing threads and makes a seed's results independent of the
core count. In addition to the executor's behaviour, `run_jobs` shows progress, stops all jobs on Ctrl-C or an error,
leaves no orphan processes if the parent is killed, and works in scripts that have no `__main__` guard.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from nkd._utils.errors import InputError
from nkd.report import ProgressLine
from reproduce.harness.machine import count_cores

Job = Callable[[], Any]  # must be picklable: a module-level function, or a `partial` of one

MAX_WORKERS = 8  # each worker holds a copy of the data
PROGRESS_DELAY_SECONDS = 3  # cached jobs return within this delay, and would distort the estimate of the remaining time
POLL_INTERVAL_SECONDS = 0.1
_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_progress_by_job: Any = None  # in a worker: each job's completed fraction, in shared memory
_job_index = 0  # in a worker: the index of the running job


def report_progress(fraction: float) -> None:
    """Record the completed `fraction` of the running job. Outside a worker, do nothing."""
    if _progress_by_job is not None:
        _progress_by_job[_job_index] = fraction


def run_jobs(stage: str, jobs: Sequence[Job]) -> list[Any]:
    """Return the results of `jobs` in order, showing a progress line labelled `stage`."""
    context = multiprocessing.get_context("spawn")
    progress_by_job = context.RawArray("d", len(jobs))
    worker_count = count_cores()
    if len(jobs) % worker_count == 1:  # an extra worker, so that the last job does not run alone
        worker_count += 1
    existing_children = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(min(worker_count, MAX_WORKERS), context, _initialise_worker, (progress_by_job,))
    try:
        with _use_worker_environment():
            futures = [pool.submit(_run_job, job, index) for index, job in enumerate(jobs)]
        start_time = time.monotonic()
        with ProgressLine() as progress:
            while (state := wait(futures, POLL_INTERVAL_SECONDS, FIRST_EXCEPTION)).not_done:
                for future in state.done:
                    future.result()  # raises the job's error
                if time.monotonic() - start_time > PROGRESS_DELAY_SECONDS:
                    progress(stage, sum(progress_by_job), len(jobs))
        return [future.result() for future in futures]
    except BaseException as error:
        for worker in set(multiprocessing.active_children()) - existing_children:
            worker.kill()
        if isinstance(error, BrokenProcessPool):
            raise InputError(f"a worker of {stage} ended early; if memory ran out, use fewer cores") from None
        raise
    finally:
        pool.shutdown()


@contextmanager
def _use_worker_environment() -> Iterator[None]:
    """Limit new processes to one thread, and hide `__main__`, which spawned processes would otherwise re-execute."""
    environment, main_module = dict(os.environ), sys.modules["__main__"]
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module
        os.environ.clear()
        os.environ.update(environment)


def _initialise_worker(progress_by_job: Any) -> None:
    """Store the shared `progress_by_job` array, ignore SIGINT, and start monitoring the parent process."""
    global _progress_by_job
    _progress_by_job = progress_by_job
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process handles Ctrl-C
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Block until the parent process ends, then terminate this worker."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_job(job: Job, index: int) -> Any:
    """Run `job` in a worker, and record its progress at `index`."""
    global _job_index
    _job_index = index
    result = job()
    report_progress(1.0)
    return result
