"""Entry point. Each command imports torch only once it runs, so `--help` is instant."""

import argparse
import logging
import sys
from collections.abc import Sequence

from schnetpack_egen import __version__
from schnetpack_egen.cli import comparing, doctor, exporting, predicting, theory
from schnetpack_egen.errors import InputError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="spkegen", description="Use and inspect EGenNet. Training is spktrain's job."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    predicting.add_commands(commands)
    comparing.add_commands(commands)
    exporting.add_commands(commands)
    theory.add_commands(commands)
    doctor.add_commands(commands)
    options = vars(parser.parse_args(arguments))
    logging.basicConfig(format="%(message)s")
    try:
        options.pop("command")(**options)
    except (InputError, OSError) as error:
        print(f"spkegen: {error}", file=sys.stderr)
        return 1
    return 0
