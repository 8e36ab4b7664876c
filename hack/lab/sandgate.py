"""The built sandgate binary."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import httpx
import tomli_w

from .cluster import API, GROUP, Cluster
from .process import Process, eventually, free_port

KEY_HEADER = "OPEN-SANDBOX-API-KEY"


def run(
    *args: str | Path, stdin: str = "", binary: Path | None = None, **env: str
) -> subprocess.CompletedProcess[str]:
    command = [binary or os.environ["SANDGATE_BIN"], *args]
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=60, env=os.environ | env
    )


def write_tenants(path: Path, tenants: list[dict[str, Any]]) -> None:
    entries = (f"[[tenants]]\n{tomli_w.dumps({'tenants': tenant})}" for tenant in tenants)
    path.write_text("\n".join(entry.replace("[tenants]\n", "", 1) for entry in entries))


class Sandgate(Process):
    """Serves `tenants.toml` from `directory`. Each of `sections` without an address gets one."""

    def __init__(
        self,
        directory: Path,
        binary: Path | None = None,
        under: Sequence[str] = (),
        **sections: Any,
    ) -> None:
        defaults = {"tenants": {"file": "tenants.toml"}, "audit": {"file": "audit.jsonl"}}
        config: dict[str, Any] = {**defaults, "admin": {}, **sections}
        config["shutdown"] = {"delay_seconds": 0, **config.get("shutdown", {})}
        self.urls: dict[str, str] = {}
        for name in config.keys() & {"gateway", "webhook", "admin"}:
            config[name] = {"listen": f"127.0.0.1:{free_port()}", **config[name]}
            secure = name == "webhook" or config[name].keys() & {"tls", "managed_tls"}
            scheme = "https" if secure else "http"
            self.urls[name] = f"{scheme}://{config[name]['listen']}"
        self.config_file = directory / "sandgate.toml"
        self.tenants_file = directory / "tenants.toml"
        self.audit_file = directory / "audit.jsonl"
        self.config_file.write_text(tomli_w.dumps(config))
        command = [
            *under,
            binary or os.environ["SANDGATE_BIN"],
            "serve",
            "--config",
            self.config_file,
        ]
        super().__init__(command, directory / "sandgate.log")
        self.wait_until(lambda: self.probe("/healthz") == 200)

    def probe(self, path: str) -> int:
        return httpx.get(self.urls["admin"] + path, trust_env=False, verify=False).status_code

    def metrics(self) -> dict[str, float]:
        lines = httpx.get(
            self.urls["admin"] + "/metrics", trust_env=False, verify=False
        ).text.splitlines()
        samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}

    def register(self, cluster: Cluster, *options: str) -> None:
        """Points the API server at the webhook, and waits until it calls both stages."""
        where = ["--url", self.urls["webhook"], "--ca-file", str(cluster.pki.ca)]
        printed = run("webhook-config", "--config", self.config_file, *where, *options)
        applied = cluster.kubectl("apply", "--filename=-", stdin=printed.stdout)
        if printed.returncode or applied.returncode:
            raise RuntimeError(printed.stderr + applied.stderr)
        pool = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "Pool", "metadata": {"name": "probe"}}

        def called() -> bool:
            cluster.http.post(f"{API}/namespaces/default/pools?dryRun=All", json=pool)
            return {r["stage"] for r in self.records(name="probe")} == {"mutate", "validate"}

        eventually(called)

    def records(self, **fields: object) -> list[dict[str, Any]]:
        """The audit records that have all of `fields`."""
        lines = [line for line in self.audit_file.read_text().split("\n") if line.endswith('"}')]
        return [record for record in map(json.loads, lines) if fields.items() <= record.items()]

    def logs(self) -> list[Path]:
        return list(self.audit_file.parent.glob("audit.jsonl*"))

    def record(self, **fields: object) -> dict[str, Any]:
        """Waits for such a record, and returns the last."""
        return eventually(lambda: self.records(**fields), 5)[-1]
