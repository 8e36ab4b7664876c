"""One round of `hack/soak`."""

import subprocess

import pytest

from lab.installed import ROOT


@pytest.mark.timeout(600)
def test_nothing_crosses_and_nothing_is_lost_under_faults():
    soak = subprocess.run([ROOT / "hack/soak", "--rounds=1"], capture_output=True, text=True)
    assert soak.returncode == 0, soak.stdout + soak.stderr
    assert soak.stdout.count("over in") == 9
