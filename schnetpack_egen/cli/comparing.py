"""`spkegen compare`."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from schnetpack_egen.cache_folder import digest
from schnetpack_egen.errors import InputError

MAX_RUNS = 1000
# Set here for every run alike
RESERVED = ("model/representation", "run.id", "run.path", "seed", "data.split_seed")


def add_commands(commands: Any) -> None:
    compare = commands.add_parser(
        "compare", help="train several models alike and compare them, or gather finished runs"
    )
    compare.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="for spktrain, such as experiment=kraken globals.minutes=10",
    )
    compare.add_argument(
        "--models",
        nargs="+",
        default=["egennet", "schnet", "painn"],
        metavar="MODEL",
        help="representations, each with any settings of its own in quotes: 'painn graph=bonds globals.lr=1e-3'",
    )
    compare.add_argument(
        "--seeds", type=int, default=3, help="runs per model; a seed sets the split and the weights"
    )
    compare.add_argument(
        "--runs", nargs="+", type=Path, metavar="RUN", help="train nothing, and compare these runs"
    )
    compare.add_argument(
        "-o", "--output", type=Path, default=Path("comparison"), help="folder for runs, CSV and page"
    )
    compare.set_defaults(command=_compare)


def _compare(
    overrides: list[str], models: list[str], seeds: int, runs: list[Path] | None, output: Path
) -> None:
    from schnetpack_egen.reports.comparison import Comparison, group_by_settings
    from schnetpack_egen.reports.page import write_page
    from schnetpack_egen.reports.text import aligned
    from schnetpack_egen.spreadsheet import save_table

    if bool(runs) == bool(overrides):
        raise InputError("give either spktrain settings, such as experiment=demo, or --runs")
    comparison = Comparison(
        group_by_settings(runs) if runs else _train_all(overrides, models, seeds, output.resolve())
    )
    save_table(comparison.table(), output / "comparison.csv")
    write_page(comparison, output / "comparison.html")
    print(
        f"\nProtocol {comparison.facts['protocol']}\n{aligned(comparison.cells())}\n\nOpen {output / 'comparison.html'}"
    )


def _for_present_data(folder: Path) -> Path:
    """`folder`, or a sibling if the files that its run read have changed since."""
    from schnetpack_egen.data.settings import content_key

    if not (folder / "files.json").exists():
        return folder
    recorded = json.loads((folder / "files.json").read_text())
    present = {path: digest(content_key(Path(path))) for path in recorded}
    return folder if present == recorded else folder.with_name(f"{folder.name}-{digest(present)[:8]}")


def _train_all(overrides: list[str], models: list[str], seeds: int, output: Path) -> dict[str, list[Path]]:
    if not 1 <= seeds * len(models) <= MAX_RUNS:
        raise InputError(f"a comparison has from 1 to {MAX_RUNS} runs, not {seeds * len(models)}")
    try:
        words = {model: shlex.split(model) or [""] for model in models}
    except ValueError as error:
        raise InputError(f"--models: {error}") from error
    for setting in [*overrides, *(word for own in words.values() for word in own[1:])]:
        if "=" not in setting or setting.partition("=")[0].lstrip("+") in RESERVED:
            raise InputError(
                f"{setting!r} is no KEY=VALUE setting, or one that compare sets itself: {', '.join(RESERVED)}"
            )
    program = shutil.which(
        "spktrain", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    )
    groups: dict[str, list[Path]] = {model: [] for model in words}
    # Seed by seed, so that an interrupted comparison already has whole rounds.
    plan = [(seed, model) for seed in range(seeds) for model in words]
    for number, (seed, model) in enumerate(plan, 1):
        name, *own = words[model]
        settings = [
            *overrides,
            f"model/representation={name}",
            *own,
            f"seed={seed}",
            f"data.split_seed={seed}",
        ]
        folder = output / "runs" / f"{re.sub(r'\W', '_', name)}-seed{seed}-{digest(settings, Path.cwd())[:8]}"
        folder = _for_present_data(folder)
        groups[model].append(folder)
        # Without the hashes of its files, spktrain itself has to check that a run's data is unchanged.
        finished = all((folder / name).exists() for name in ("metrics.json", "files.json"))
        print(
            f"[{number}/{len(plan)}] {model}, seed {seed}{': finished earlier' if finished else ''}",
            flush=True,
        )
        if not finished:
            # Through the environment, since a path may hold characters that mean something to Hydra.
            places = ["run.path=${oc.env:SPKEGEN_RUNS}", f"run.id={folder.name}"]
            environment = os.environ | {"SPKEGEN_RUNS": str(folder.parent), "PWD": str(Path.cwd())}
            if subprocess.run(
                [sys.executable, program or "spktrain", *settings, *places], env=environment
            ).returncode:
                raise InputError(
                    f"the run of {model} with seed {seed} failed; the same command carries on from here"
                )
    return groups
