"""What a new user runs first: the demo, `cargo install` and the training in the image's build."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from lab.process import eventually
from support import client

ROOT = Path(__file__).parent.parent


def running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_demo_stays_up_and_leaves_no_process(tmp_path, stop):
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-m", "lab.demo"]
    # A shell that runs the tests in the background has told them to ignore SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as demo:
        try:
            curl = next(line for line in demo.stdout if line.strip().startswith("curl"))
            listed = subprocess.run(curl, shell=True, capture_output=True, text=True)
            children = psutil.Process(demo.pid).children(recursive=True)
        finally:
            demo.send_signal(stop)
    assert '"totalItems":1' in listed.stdout
    assert len(children) >= 6
    eventually(lambda: not any(map(running, children)), 10)
    assert stop == signal.SIGKILL or (demo.returncode, list(tmp_path.iterdir())) == (0, [])


@pytest.mark.timeout(600)
def test_demo_exits_after_the_tour():
    tour = subprocess.run([ROOT / "hack/demo", "--exit"], capture_output=True, text=True)
    assert tour.returncode == 0, tour.stderr
    assert '"decision": "deny", "rules": ["tenant-label"]' in tour.stdout


def cargo(*arguments, cwd):
    # In a lasting directory, so that only the first run builds the dependencies.
    env = {"CARGO_TARGET_DIR": os.environ["SANDGATE_BUILDS"], "CARGO_INCREMENTAL": "0"}
    subprocess.run(["cargo", *arguments], cwd=cwd, env=os.environ | env, check=True)


def install_from_git(checkout, root):
    # Cargo would take an earlier run's build of our own crates for current.
    cargo("clean", "--locked", "--workspace", cwd=checkout)
    cargo("install", "--locked", "--debug", "--git", checkout.as_uri(), "--root", root, cwd=root)
    shutil.rmtree(checkout)


def install_from_packages(checkout, root):
    """From what `cargo publish` would upload, and nothing else of the checkout."""
    # The install is the build that --no-verify leaves out.
    packaged = checkout / "target"
    cargo(
        "package", "--workspace", "--locked", "--no-verify", "--target-dir", packaged, cwd=checkout
    )
    unpacked = root / "packages"
    for archive in packaged.glob("package/*.crate"):
        name = archive.stem.rpartition("-")[0]
        (unpacked / name).mkdir(parents=True)
        # With the archive's fixed dates, cargo would take an earlier run's build for current.
        extract = ["tar", "--extract", "--touch", "--strip-components=1", "--file", archive]
        subprocess.run(extract, cwd=unpacked / name, check=True)
    shutil.rmtree(checkout)

    # The libraries' packages stand in for their releases on crates.io.
    main = unpacked / "sandgate"
    with (main / "Cargo.toml").open("a") as manifest:
        for library in unpacked.glob("sandgate-*"):
            manifest.write(f'\n[patch.crates-io.{library.name}]\npath = "../{library.name}"\n')
    cargo("update", "--workspace", cwd=main)
    cargo("install", "--locked", "--debug", "--path", main, "--root", root, cwd=root)
    shutil.rmtree(unpacked)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("install", [install_from_packages, install_from_git])
def test_installed_binary_serves_with_its_sources_gone(start, faulty, tmp_path, cleanup, install):
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns("target", ".*"))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for git in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "test"]):
        subprocess.run(["git", *git], cwd=checkout, check=True, capture_output=True)
    install(checkout, tmp_path)

    sandgate = start(binary=tmp_path / "bin/sandgate", gateway={}, upstream={"url": faulty.url})
    assert cleanup(client(sandgate, "a")).get("/v1/sandboxes").status_code == 200
    assert cleanup(client(sandgate)).get("/v1/sandboxes").status_code == 401
    # jemalloc prints its settings at the exit.
    asked = subprocess.run(
        [tmp_path / "bin/sandgate", "--version"],
        env={"_RJEM_MALLOC_CONF": "stats_print:true"},
        capture_output=True,
        text=True,
    ).stderr
    assert "opt.narenas: 1\n" in asked and "opt.dirty_decay_ms: 1000 " in asked


@pytest.mark.timeout(600)
def test_training_for_a_release_needs_no_package():
    train = [sys.executable, "-I", "-S", ROOT / "hack/train/train.py", os.environ["SANDGATE_BIN"]]
    trained = subprocess.run(train, capture_output=True, text=True)
    assert trained.stdout.startswith("ok: records 1 to "), trained.stderr
