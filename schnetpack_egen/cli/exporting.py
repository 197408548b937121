"""`spkegen lammps`."""

import json
from pathlib import Path
from typing import Any

from schnetpack_egen.errors import InputError


def add_commands(commands: Any) -> None:
    lammps = commands.add_parser("lammps", help="write a force field and an input script for LAMMPS")
    lammps.add_argument("run", type=Path, metavar="RUN", help="a run's folder or model file")
    lammps.add_argument("-o", "--output", type=Path, required=True, metavar="FOLDER")
    lammps.add_argument(
        "--structure",
        type=Path,
        help="a file whose first structure the script starts from (default: training's)",
    )
    lammps.add_argument("--device", default="cpu", help="on which LAMMPS will run the model")
    lammps.add_argument("--dtype", default="float32", choices=["float32", "float64"])
    lammps.set_defaults(command=_lammps)


def _lammps(run: Path, output: Path, structure: Path | None, device: str, dtype: str) -> None:
    from schnetpack_egen.data.intake import Intake
    from schnetpack_egen.data.settings import DataSettings, ForceKeys
    from schnetpack_egen.integrations.lammps import FILES, export
    from schnetpack_egen.loading import load_run

    model = load_run(run, dtype=dtype)
    card, keys = model.card, ForceKeys()
    if structure is None:
        recorded = (run if run.is_dir() else run.parent) / "files.json"
        structure = Path(next(iter(json.loads(recorded.read_text())))) if recorded.exists() else None
        keys = ForceKeys(**(card.force_keys or {}))
        if structure is None or not structure.exists():
            raise InputError("the training structures are not at hand, so name one with --structure")
    if edited := [name for name in FILES[2:] if (output / name).exists()]:
        raise InputError(
            f"{output / edited[0]} exists, and may hold your changes; remove it or choose another folder"
        )
    settings = DataSettings(
        force_keys=keys,
        charge_key=card.charge_key,
        multiplicity_key=card.multiplicity_key,
        group_by_name=False,
    )
    entries = Intake(settings).entries(settings.open(structure))
    if (entry := next((entry for entry in entries if len(entry.record.numbers) > 1), None)) is None:
        raise InputError(f"{structure} holds lone atoms only")
    atoms, state = entry.record.to_atoms(), entry.state
    atoms.info = {"charge": state.charge} | (
        {"multiplicity": state.multiplicity} if state.states_multiplicity else {}
    )
    export(model, atoms, output, device, dtype)
    print(f"Wrote {', '.join(FILES)}. In {output}, run: lmp -in in.lmp")
