"""The node's cgroups, of version 1 or 2: made and removed from outside, and mounted inside."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..process import eventually
from .commands import run

ROOT = Path("/sys/fs/cgroup")
PREFIX = "sandgate-node-"
NEEDED = {"cpu", "memory", "pids"}


@dataclass(frozen=True)
class Hierarchy:
    """A mounted cgroup hierarchy. That of version 2 has no `controllers` in its name."""

    mount: Path
    controllers: str
    own: Path
    """The cgroup of this process."""

    def parent(self) -> Path:
        """Where the node's cgroup goes: below the caller's, so that the caller's limits hold.

        In version 2 a cgroup with processes cannot pass controllers on. There it goes below the
        nearest ancestor that does.
        """
        if self.mount != ROOT:
            return self.own
        for group in (self.own, *self.own.parents):
            control = group / "cgroup.subtree_control"
            if control.exists() and set(control.read_text().split()) >= NEEDED:
                return group
        sys.exit(f"error: no cgroup above {self.own} passes on {', '.join(sorted(NEEDED))}")


def hierarchies() -> list[Hierarchy]:
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    found = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for _, mount, kind, options, *_ in mounts:
            has_controllers = set(controllers.split(",")) <= set(options.split(","))
            matches = kind == "cgroup" and has_controllers if controllers else kind == "cgroup2"
            if matches and Path(mount).is_relative_to(ROOT):
                found.append(Hierarchy(Path(mount), controllers, Path(mount + path)))
                break
    return found


class Cgroups:
    """One new cgroup in each hierarchy."""

    def __init__(self) -> None:
        self.groups = {it: it.parent() / f"{PREFIX}{os.getpid()}" for it in hierarchies()}

    def __enter__(self) -> Self:
        try:
            for hierarchy, group in self.groups.items():
                _remove_abandoned(group.parent)
                group.mkdir()
                if "cpuset" in hierarchy.controllers:
                    for name in ("cpuset.cpus", "cpuset.mems"):
                        (group / name).write_text((group.parent / name).read_text())
        except OSError:
            self.__exit__()
            raise
        return self

    def start(self, launcher: subprocess.Popen[bytes]) -> None:
        """Moves `launcher` in once it has stopped itself, and lets it go on to run `unshare`."""
        process = Path(f"/proc/{launcher.pid}")
        os.waitid(os.P_PID, launcher.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        for group in self.groups.values():
            (group / "cgroup.procs").write_text(str(launcher.pid))
        launcher.send_signal(signal.SIGCONT)
        # Version 2 needs the node's root cgroup empty, and `unshare` cannot be named from inside.
        children = process / f"task/{launcher.pid}/children"
        eventually(lambda: launcher.poll() is not None or children.read_text())
        for hierarchy in self.groups:
            if not hierarchy.controllers and launcher.poll() is None:
                (hierarchy.own / "cgroup.procs").write_text(str(launcher.pid))

    def __exit__(self, *_: object) -> None:
        # The kernel takes a moment to end the namespace's processes.
        eventually(lambda: all([_remove(group) for group in self.groups.values()]), 60)


def _remove(group: Path) -> bool:
    for directory, _, _ in os.walk(group, topdown=False):
        with suppress(OSError):
            # A frozen process cannot die, and runc freezes containers while it changes them.
            if (state := Path(directory, "freezer.state")).exists():
                state.write_text("THAWED")
            os.rmdir(directory)
    return not group.exists()


def _remove_abandoned(parent: Path) -> None:
    """Removes the empty cgroups that a run leaves when it gets SIGKILL."""
    for group in parent.glob(f"{PREFIX}*"):
        if not Path("/proc", group.name.removeprefix(PREFIX)).exists():
            _remove(group)


def mount_sys() -> None:
    """Mounts /sys anew, so that it shows only this network namespace and the node's cgroups."""
    mounted = hierarchies()
    links = {link: link.readlink() for link in ROOT.iterdir() if link.is_symlink()}
    run("umount", "--lazy", "/sys")
    run("mount", "--types=sysfs", "--read-only", "sysfs", "/sys")
    if all(hierarchy.mount != ROOT for hierarchy in mounted):
        run("mount", "--types=tmpfs", "tmpfs", ROOT)
    for link, target in links.items():
        link.symlink_to(target)
    for hierarchy in mounted:
        hierarchy.mount.mkdir(exist_ok=True)
        if hierarchy.controllers:
            options = f"--options={hierarchy.controllers}"
            run("mount", "--types=cgroup", options, "cgroup", hierarchy.mount)
        else:
            run("mount", "--types=cgroup2", "cgroup2", hierarchy.mount)
            _delegate(hierarchy.mount)


def _delegate(root: Path) -> None:
    """Moves this process to a leaf, so that the root can pass its controllers on to the pods."""
    (root / "init").mkdir()
    (root / "init/cgroup.procs").write_text("0")
    eventually(lambda: not (root / "cgroup.procs").read_text())
    for controller in (root / "cgroup.controllers").read_text().split():
        (root / "cgroup.subtree_control").write_text(f"+{controller}")
