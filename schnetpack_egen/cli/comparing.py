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
        default=["egennet_plus", "egennet", "schnet", "painn"],
        metavar="MODEL",
        help="representations, each with any settings of its own in quotes: 'painn graph=bonds globals.lr=1e-3'",
    )
    compare.add_argument(
        "--seeds", type=int, default=3, help="runs per model; a seed sets the split and the weights"
    )
    compare.add_argument(
        "--folds", type=int, help="cross-validate in place of --seeds, and write out_of_fold.csv"
    )
    compare.add_argument(
        "--no-forest", dest="forest", action="store_false", help="leave out the random forest"
    )
    compare.add_argument(
        "--runs", nargs="+", type=Path, metavar="RUN", help="train nothing, and compare these runs"
    )
    compare.add_argument(
        "-o", "--output", type=Path, default=Path("comparison"), help="folder for runs, CSV and page"
    )
    compare.set_defaults(command=_compare)


def _compare(
    overrides: list[str],
    models: list[str],
    seeds: int,
    runs: list[Path] | None,
    output: Path,
    folds: int | None,
    forest: bool,
) -> None:
    from schnetpack_egen.reports.comparison import Comparison, group_by_settings
    from schnetpack_egen.reports.folds import out_of_fold
    from schnetpack_egen.reports.page import write_page
    from schnetpack_egen.reports.text import aligned
    from schnetpack_egen.spreadsheet import save_table

    if bool(runs) == bool(overrides):
        raise InputError("give either spktrain settings, such as experiment=demo, or --runs")
    comparison = Comparison(
        group_by_settings(runs)
        if runs
        else _train_all(overrides, models, _rounds(seeds, folds), output.resolve()),
        forest,
    )
    save_table(comparison.table(), output / "comparison.csv")
    if comparison.facts["split"].get("folds"):
        save_table(out_of_fold(comparison.groups), output / "out_of_fold.csv")
    write_page(comparison, output / "comparison.html")
    print(
        f"\nProtocol {comparison.facts['protocol']}\n{aligned(comparison.cells())}\n\nOpen {output / 'comparison.html'}"
    )


def _rounds(seeds: int, folds: int | None) -> dict[str, list[str]]:
    """The settings of each split, by its name."""
    if folds is None:
        return {f"seed {n}": [f"seed={n}", f"data.split_seed={n}"] for n in range(min(seeds, MAX_RUNS + 1))}
    if not 2 <= folds <= MAX_RUNS:
        raise InputError(f"--folds must be from 2 to {MAX_RUNS}, got {folds}")
    return {f"fold {n}": [f"seed={n}", f"data.folds={folds}", f"data.fold={n}"] for n in range(folds)}


def _for_present_data(folder: Path) -> Path:
    """`folder`, or a sibling if the files that its run read have changed since."""
    from schnetpack_egen.data.settings import content_key

    if not (folder / "files.json").exists():
        return folder
    recorded = json.loads((folder / "files.json").read_text())
    present = {path: digest(content_key(Path(path))) for path in recorded}
    return folder if present == recorded else folder.with_name(f"{folder.name}-{digest(present)[:8]}")


def _train_all(
    overrides: list[str], models: list[str], rounds: dict[str, list[str]], output: Path
) -> dict[str, list[Path]]:
    if not 1 <= len(rounds) * len(models) <= MAX_RUNS:
        raise InputError(f"a comparison has from 1 to {MAX_RUNS} runs")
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
    # Split by split, so that an interrupted comparison already has whole rounds.
    plan = [(split, model) for split in rounds for model in words]
    for number, (split, model) in enumerate(plan, 1):
        name, *own = words[model]
        settings = [
            *overrides,
            f"model/representation={name}",
            *own,
            *rounds[split],
        ]
        folder = (
            output
            / "runs"
            / f"{re.sub(r'\W', '_', name)}-{split.replace(' ', '')}-{digest(settings, Path.cwd())[:8]}"
        )
        folder = _for_present_data(folder)
        groups[model].append(folder)
        # Without the hashes of its files, spktrain itself has to check that a run's data is unchanged.
        finished = all((folder / name).exists() for name in ("metrics.json", "files.json"))
        print(
            f"[{number}/{len(plan)}] {model}, {split}{': finished earlier' if finished else ''}",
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
                    f"the run of {model} with {split} failed; the same command carries on from here"
                )
    return groups
