"""The soak command at a small size."""

import subprocess
import sys
from pathlib import Path

import pytest

from soak.tally import PROMISES

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
SMALL = ["--conversations=18", "--messages=120", "--rate=8", "--limit=300"]


def kept_promises(*options):
    command = [sys.executable, "-m", "soak", *SMALL, *options]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    lines = (line.split(maxsplit=1) for line in done.stdout.splitlines())
    counts = {name: int(count) for count, name in lines}
    assert [counts[promise] for promise in PROMISES] == [0, 0, 0, 0]
    assert counts["messages sent"] == 120
    assert counts["commands run"] and counts["commands denied"] and counts["platform faults"]
    return counts


def test_one_gateway_keeps_its_promises_through_faults_and_kills():
    assert kept_promises("--kills=2")["kill"] == 2


def test_three_gateways_keep_them_through_a_freeze_and_restarts(postgres_installed):
    counts = kept_promises("--postgres", "--kills=1")
    blows = ("kill", "freeze", "rolling restart", "database restart")
    assert [counts[blow] for blow in blows] == [1, 1, 1, 1]
