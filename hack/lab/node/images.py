"""Builds the node's images from files of this machine, and loads them. There is no registry."""

import hashlib
import io
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import certifi
import yaml  # type: ignore[import-untyped]

from ..released import Release
from . import layout
from .commands import run

_CHART = yaml.safe_load((layout.CHART / "Chart.yaml").read_text())

SANDGATE_REPOSITORY = "registry.example/sandgate"
SANDGATE_TAG = _CHART["appVersion"]
RELEASED_TAG = "released"
PAUSE = "registry.example/pause:lab"
BUSYBOX = "registry.example/busybox:lab"
COREDNS = "registry.example/coredns:lab"
EXECD = "registry.example/execd-stand-in:lab"
SERVER = "registry.example/opensandbox-server:lab"

# Large parts of Python and of our environment that the server does not use.
UNUSED = ("site-packages", "test", "config-3*", "*.opt-?.pyc", "idlelib", "mypy", "*__mypyc.*.so")


class Layer:
    """The only layer of an image."""

    def __init__(self, archive: tarfile.TarFile) -> None:
        self.archive = archive
        self.copied: set[str] = set()
        self.directory("/tmp", 0o1777)

    def directory(self, path: str, mode: int = 0o755) -> None:
        entry = tarfile.TarInfo(path.lstrip("/"))
        entry.type, entry.mode = tarfile.DIRTYPE, mode
        self.archive.addfile(entry)

    def link(self, path: str, target: str) -> None:
        entry = tarfile.TarInfo(path.lstrip("/"))
        entry.type, entry.linkname = tarfile.SYMTYPE, target
        self.archive.addfile(entry)

    def copy(self, source: str | Path, path: str | None = None) -> None:
        """Copies a file or a directory, by default to the same path."""
        path = path or str(source)
        if path not in self.copied:
            self.copied.add(path)
            self.archive.add(Path(source).resolve(), path, filter=_for_image)

    def libraries(self, *programs: str | Path) -> None:
        """Copies the shared libraries that `programs` load."""
        listed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
        for library in re.findall(r"(/\S+) \(0x", listed):
            if not Path(library).is_relative_to(sys.prefix):
                self.copy(library, os.path.normpath(library))

    def busybox(self) -> None:
        busybox = next(Path(os.environ["NODE_PACKAGES"]).glob("**/bin/busybox"))
        self.copy(busybox, "/bin/busybox")
        for applet in set(run(busybox, "--list").split()) - {"busybox"}:
            self.link(f"/bin/{applet}", "busybox")


def _for_image(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if any(fnmatch(os.path.basename(entry.name), pattern) for pattern in UNUSED):
        return None
    # Pods that are not root must be able to use it, whatever the umask was.
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    entry.uid = entry.gid = 0
    entry.mtime = int(entry.mtime)
    return entry


@contextmanager
def image(name: str, **config: Any) -> Iterator[Layer]:
    """Yields a layer to fill, and then loads the image from an archive as `docker save` writes."""
    with tempfile.TemporaryDirectory() as temporary:
        layer, saved = Path(temporary, "layer.tar"), Path(temporary, "image.tar")
        with tarfile.open(layer, "w") as archive:
            yield Layer(archive)
        with layer.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        documents = {
            "config.json": {
                "os": "linux",
                "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
                "config": {"Env": ["PATH=/usr/local/bin:/bin"], **config},
                "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
            },
            "manifest.json": [
                {"Config": "config.json", "RepoTags": [name], "Layers": [layer.name]}
            ],
        }
        with tarfile.open(saved, "w") as archive:
            archive.add(layer, layer.name)
            for path, document in documents.items():
                data, entry = json.dumps(document).encode(), tarfile.TarInfo(path)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
        run("ctr", "--namespace=k8s.io", "images", "import", saved)


def image_id(name: str) -> str | None:
    """As in `sha256:…`. containerd lists it as a further name, soon after the image is loaded."""
    rows = [row.split() for row in run("ctr", "--namespace=k8s.io", "images", "list").splitlines()]
    manifests = {reference: digest for reference, _, digest, *_ in rows}
    same = (reference for reference, digest in manifests.items() if digest == manifests[name])
    return next((reference for reference in same if reference.startswith("sha256:")), None)


def load_all(release: Release | None) -> None:
    with image(PAUSE, Entrypoint=["sleep", "inf"]) as layer:
        layer.busybox()
    with image(BUSYBOX, Cmd=["sh"]) as layer:
        layer.busybox()
    with image(EXECD) as layer:
        layer.busybox()
        for script in Path(__file__).with_name("execd").iterdir():
            layer.copy(script, f"/{script.name}")
    with image(COREDNS, Entrypoint=["/coredns"]) as layer:
        coredns = str(shutil.which("coredns"))
        layer.copy(coredns, "/coredns")
        layer.libraries(coredns)
    _load_sandgate(os.environ["SANDGATE_BIN"], SANDGATE_TAG)
    if release:
        _load_sandgate(release.binary, RELEASED_TAG)
    _load_server()


def _load_sandgate(binary: str | Path, tag: str) -> None:
    """Like the Dockerfile's image: the binary, glibc and CA certificates, with no shell."""
    name, program = f"{SANDGATE_REPOSITORY}:{tag}", "/usr/local/bin/sandgate"
    with image(name, Entrypoint=[program], User="65532:65532") as layer:
        layer.copy(binary, program)
        layer.libraries(binary)
        layer.copy(certifi.where(), "/etc/ssl/certs/ca-certificates.crt")


def _load_server() -> None:
    python = Path(sys.executable).resolve()
    standard, packages = Path(sysconfig.get_path("stdlib")), Path(sysconfig.get_path("purelib"))
    main = "from opensandbox_server.cli import main; main()"
    env = ["PATH=/bin", "HOME=/tmp", "PYTHONPATH=/opt/server", "PYTHONUNBUFFERED=1"]
    with image(SERVER, Entrypoint=[str(python), "-c", main], Env=env) as layer:
        layer.busybox()
        layer.copy(python)
        layer.copy(standard)
        layer.copy(packages, "/opt/server")
        layer.libraries(python, *standard.glob("lib-dynload/*.so"), *packages.rglob("*.so"))
