"""The released OpenSandbox server and SDK."""

import importlib.metadata
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx
import tomli_w
import yaml  # type: ignore[import-untyped]
from opensandbox.config.connection_sync import ConnectionConfigSync

from .cluster import Cluster
from .process import Process, free_port

NEWEST = importlib.metadata.version("opensandbox-server")
MANIFESTS = Path(__file__).parents[2] / "manifests"


def installed_template(directory: Path, manifests: str | None = None) -> Path:
    """Writes out the server's template, as the kubelet would from the manifests' ConfigMap."""
    objects = yaml.safe_load_all(manifests or (MANIFESTS / "sandgate.yaml").read_text())
    [found] = (it for it in objects if it and it["metadata"]["name"] == "sandgate-server-template")
    file = directory / "template.yaml"
    file.write_text(found["data"][file.name])
    return file


class Server(Process):
    """Multi-tenant with `tenants_file`, single-tenant with `api_key`, and open with neither."""

    def __init__(
        self,
        directory: Path,
        cluster: Cluster,
        *,
        version: str = NEWEST,
        host: str = "127.0.0.1",
        port: int | None = None,
        tenants_file: Path | None = None,
        api_key: str | None = None,
        namespace: str = "opensandbox",
        template: Path | None = None,
        under: Sequence[str] = (),
        tables: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        """`tables` are merged into those of its configuration."""
        self.port = port or free_port()
        self.url = f"http://{host}:{self.port}"
        home = directory / f"server-{host}-{self.port}"
        home.mkdir(exist_ok=True)
        package = Path(str(importlib.metadata.distribution("opensandbox-server").locate_file("")))
        if version != NEWEST:
            package = Path(sys.prefix, "servers", version)
        stock = package / "opensandbox_server/examples/example.batchsandbox-template.yaml"
        config: dict[str, Any] = {
            "server": {"host": host, "port": self.port},
            "runtime": {"type": "kubernetes", "execd_image": "opensandbox/execd:release-1.3.0"},
            "egress": {"image": "opensandbox/egress:release-1.3.0"},
            "kubernetes": {
                "kubeconfig_path": str(cluster.kubeconfig("server")),
                "namespace": namespace,
                "workload_provider": "batchsandbox",
                "batchsandbox_template_file": str(template or stock),
                "sandbox_create_poll_interval_seconds": 0.1,
            },
        }
        if version == NEWEST:
            # It refuses templates without one. Only their builder would read the Secret.
            config["kubernetes"]["template_oci_publish_secret"] = "template-push"
        env = {"HOME": str(home), "PYTHONPATH": str(package)}
        if tenants_file:
            config["tenants"] = {}
            env["SANDBOX_TENANTS_CONFIG_PATH"] = str(tenants_file)
        elif api_key:
            config["server"]["api_key"] = api_key
        else:
            env["OPENSANDBOX_INSECURE_SERVER"] = "YES"
        for table, values in (tables or {}).items():
            config[table] = {**config.get(table, {}), **values}
        (home / "config.toml").write_text(tomli_w.dumps(config))
        main = "from opensandbox_server.cli import main; main()"
        command = [*under, sys.executable, "-c", main, "--config", "config.toml"]
        super().__init__(command, home / "server.log", env)
        self.wait_until(lambda: httpx.get(f"{self.url}/health", trust_env=False).is_success)


def sdk_config(gateway_url: str, api_key: str, server_proxy: bool = True) -> ConnectionConfigSync:
    """Without direct traffic, only `use_server_proxy` sends sandbox traffic to the gateway."""
    protocol, domain = gateway_url.split("://")
    with warnings.catch_warnings(action="ignore"):
        return ConnectionConfigSync(
            domain=domain, protocol=protocol, api_key=api_key, use_server_proxy=server_proxy
        )
