"""Runs that need processes of their own."""

import os
import signal
import subprocess
import time

import pytest
import torch
from support import BIN, QUICK, command, kraken_archive, labelled_sdf, log_of, metrics, split, succeed, train

LOOPBACK = {
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo" if os.uname().sysname == "Linux" else "lo0",
}
KRAKEN = "experiment=kraken", "data.source=k.zip"


def test_two_ranks_end_together_and_score_as_one_process_does(tmp_path):
    """Under `boltzmann`, the conformers of one molecule land on both ranks."""
    kraken_archive(tmp_path / "k.zip")
    settings = *KRAKEN, "data.protocol=boltzmann", "data.eval_atoms=25"
    ended_by_the_clock = "trainer.max_epochs=100000", "globals.minutes=0.02"
    succeed(
        tmp_path,
        "spktrain",
        *QUICK,
        *settings,
        *ended_by_the_clock,
        "trainer=ddp_trainer",
        "run.id=ddp",
        **LOOPBACK,
    )
    ddp = tmp_path / "runs/ddp"
    assert metrics(ddp)["ranks"] == 2 and log_of(ddp).count("Preparing") == 1
    alone = train(tmp_path, *settings, f"globals.init_from={ddp}", "globals.lr=0")
    for target, score in metrics(alone)["test"].items():
        assert metrics(ddp)["test"][target] == pytest.approx(score, rel=1e-5)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_a_killed_run_resumes_with_its_schedule_and_split(tmp_path, ending):
    kraken_archive(tmp_path / "k.zip")
    settings = (
        *KRAKEN,
        "trainer.max_epochs=6",
        "data.min_epoch_samples=400",
        "data.max_epoch_samples=400",
        "globals.minutes=null",
    )
    killed = tmp_path / "runs/killed"
    arguments = [BIN / "spktrain", *QUICK, *settings, "run.id=killed"]
    with subprocess.Popen(
        arguments, cwd=tmp_path, env=os.environ | {"PWD": str(tmp_path)}, stdout=subprocess.DEVNULL
    ) as process:
        while not (killed / "checkpoints/last.ckpt").exists():
            assert process.poll() is None
            time.sleep(0.02)
        time.sleep(0.1)
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(SystemExit, match="Another process is training in"):
            train(tmp_path, *settings, name="killed")
        process.send_signal(ending)
        process.send_signal(signal.SIGCONT)
    assert process.returncode == {signal.SIGKILL: -9, signal.SIGTERM: 143}[ending]
    assert not (killed / "metrics.json").exists()
    resumed, unbroken = train(tmp_path, *settings, name="killed"), train(tmp_path, *settings)
    assert "Resuming" in log_of(resumed) and split(resumed) == split(unbroken)
    torch.testing.assert_close(
        *(
            torch.load(run / "checkpoints/last.ckpt", weights_only=False)["state_dict"]
            for run in (resumed, unbroken)
        )
    )


def test_bad_input_ends_with_a_message_and_no_traceback(tmp_path):
    labelled_sdf(tmp_path / "mols.sdf")
    result = command(
        tmp_path, "spktrain", "experiment=property", "data.source=mols.sdf", "globals.targets=[sise]"
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "the names are size, polar. Did you mean 'size'?" in result.stderr


def test_other_hydra_apps_are_left_alone(tmp_path):
    program = (
        "import sys, hydra; from hydra.core.global_hydra import GlobalHydra; hydra.initialize(None, version_base=None);"
        "sources = GlobalHydra.instance().config_loader().get_sources();"
        "print([source.provider for source in sources], 'torch' in sys.modules)"
    )
    printed = succeed(tmp_path, "python", "-c", program)
    assert "schnetpack_egen" not in printed and printed.strip().endswith("False")
