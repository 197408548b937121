"""Have `spktrain` print a user's mistake as one message, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import CompactHydraException

from schnetpack_egen.errors import InputError


class _BriefError(InputError, CompactHydraException):
    pass


@contextmanager
def brief_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise _BriefError(str(error)) from None
