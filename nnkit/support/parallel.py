"""Run a few jobs at once.

`concurrent.futures` takes a lock of its own before a fork. A thread that is preparing a model, and
that the fork waits for, would then never finish.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import copy_context


def in_parallel(jobs: Sequence[Callable[[], object]], workers: int) -> None:
    """The calling thread takes the first job. The first failure is raised when all have stopped."""
    waiting, failures = deque(jobs[1:]), list[BaseException]()

    def work(own: Sequence[Callable[[], object]] = ()) -> None:
        try:
            for job in own:
                job()
            while not failures:
                try:
                    job = waiting.popleft()
                except IndexError:
                    return
                job()
        except BaseException as error:
            failures.append(error)

    threads = []
    for _ in range(min(workers, len(jobs)) - 1):
        thread = threading.Thread(target=copy_context().run, args=[work], daemon=True)
        try:
            thread.start()
        except RuntimeError:  # the process may have no more threads
            break
        threads.append(thread)
    work(jobs[:1])
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]
