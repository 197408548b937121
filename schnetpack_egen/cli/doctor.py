"""`spkegen doctor`."""

from typing import Any

from schnetpack_egen.errors import InputError


def add_commands(commands: Any) -> None:
    doctor = commands.add_parser("doctor", help="check and time the tuned paths on this machine's devices")
    doctor.add_argument(
        "--trace", action="store_true", help="also check tracing on the CPU, which takes minutes"
    )
    doctor.set_defaults(command=_doctor)


def _doctor(trace: bool) -> None:
    import torch

    from schnetpack_egen.reports.doctor import devices, examine

    n_failed = 0
    for device in devices():
        name = (
            f"{torch.get_num_threads()} thread(s)" if device == "cpu" else torch.cuda.get_device_name(device)
        )
        print(f"{device}: {name}, torch {torch.__version__}", flush=True)
        # A GPU has no other tuned path than tracing.
        for title, outcome in examine(device, trace or device != "cpu"):
            if isinstance(outcome, Exception):
                n_failed += 1
                print(f"  FAILED  {title}: {outcome}", flush=True)
            else:
                path, spent, eager = outcome
                print(
                    f"  ok      {title}: {1e3 * spent:.1f} ms ({path}), eager {1e3 * eager:.1f} ms",
                    flush=True,
                )
    if n_failed:
        raise InputError(f"{n_failed} check(s) failed. globals.compile=false avoids the tuned paths")
