"""`spktrain` as `fit` starts it: progress, warnings and the cause of a refusal go back as marked lines."""

import json
import logging

from hydra.errors import CompactHydraException
from schnetpack import cli

from schnetpack_egen.errors import InputError
from schnetpack_egen.reports.progress import Progress
from schnetpack_egen.training.fitting import MARK


def _send(kind: str, content: object) -> None:
    print(f"\n{MARK}{json.dumps([kind, content])}", flush=True)


class _Forward(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _send("warning", record.getMessage())


def _refusal(error: BaseException | None) -> str | None:
    """Hydra wraps what a constructor raises, and ends the process for what a callback refuses."""
    if error is None:
        return None
    if isinstance(error, SystemExit) and isinstance(error.code, str):
        return error.code
    if isinstance(error, InputError):
        return str(error)
    deeper = error.__cause__ or error.__context__
    return _refusal(deeper) or (str(error) if isinstance(error, CompactHydraException) else None)


if __name__ == "__main__":
    logging.getLogger("schnetpack_egen").addHandler(_Forward(logging.WARNING))
    Progress.listeners.append(lambda share: _send("progress", share))
    try:
        cli.train()
    except BaseException as error:
        if cause := _refusal(error):
            _send("refusal", cause)
        raise
