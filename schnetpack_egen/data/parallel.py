"""Generate structures on all cores."""

from collections.abc import Callable, Iterable, Iterator
from itertools import batched

from joblib import Parallel, delayed

JOBS_AT_ONCE = 2000  # bounds what waits in memory
WORTH_PROCESSES = 200  # jobs; a process takes a second or two to start


def on_all_cores[T](work: Callable[..., list[T]], jobs: Iterable[tuple], serial: bool = False) -> Iterator[T]:
    """The results of `work(*job)`, joined in the order of the jobs."""
    for block in batched(jobs, JOBS_AT_ONCE):
        if serial or len(block) < WORTH_PROCESSES:
            results = (work(*job) for job in block)
        else:
            results = Parallel(n_jobs=-1, return_as="generator")(delayed(work)(*job) for job in block)
        for result in results:
            yield from result
