"""The tour that `hack/demo` gives. Each step checks its own outcome."""

import argparse
import json
import logging
import secrets
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from opensandbox.sync.sandbox import SandboxSync

from .opensandbox import NEWEST, sdk_config
from .sandgate import KEY_HEADER
from .stack import Stack

LABEL = "opensandbox.io/tenant"
SHOWN = ("source", "decision", "rules", "tenant", "subject", "operation", "status", "stage")
FORGED = f"""\
apiVersion: sandbox.opensandbox.io/v1alpha1
kind: BatchSandbox
metadata:
  name: forged
  namespace: ns-b
  labels:
    {LABEL}: team-a
spec:
  replicas: 1
  template:
    spec:
      containers:
        - name: main
          image: python:3.11
"""


def expect(holds: bool, what: object) -> None:
    if not holds:
        sys.exit(f"unexpected: {what}")


@contextmanager
def step(stack: Stack, title: str, **last_record: object) -> Iterator[None]:
    """Prints the title, runs the step, and shows the audit records that it caused."""
    print(f"\n== {title}")
    before = len(stack.sandgate.records())
    yield
    stack.sandgate.record(**last_record)
    for record in stack.sandgate.records()[before:]:
        # The stand-in controller's updates and the SDK's polling would bury the rest.
        if record.get("operation") in {"sandbox.create", "sandbox.get", "CREATE"}:
            print("   audit:", json.dumps({key: record[key] for key in SHOWN if key in record}))


def tour(stack: Stack, keys: dict[str, str], forged: Path) -> dict[str, str]:
    gateway = stack.sandgate.urls["gateway"]
    ids = {}
    for tenant, key in keys.items():
        title = f"{tenant} creates a sandbox with the Python SDK"
        with step(stack, title, tenant=tenant, operation="sandbox.create"):
            sandbox = SandboxSync.create("python:3.11", connection_config=sdk_config(gateway, key))
            sandbox.close()
            ids[tenant] = sandbox.id
            select = f"--field-selector=metadata.name={sandbox.id}"
            found = stack.cluster.kubectl("get", "batchsandboxes", "-A", select, "-ojson")
            metadata = json.loads(found.stdout)["items"][0]["metadata"]
            label = metadata["labels"][LABEL]
            print(f"   {sandbox.id} is in namespace {metadata['namespace']}, {LABEL}={label}")
            expect(label == tenant, metadata)

    with step(stack, "team-b asks for team-a's sandbox", tenant="team-b", status=404):
        url = f"{gateway}/v1/sandboxes/{ids['team-a']}"
        answer = httpx.get(url, headers={KEY_HEADER: keys["team-b"]}, trust_env=False)
        print(f"   {answer.status_code} {answer.text}")
        expect(answer.status_code == 404, answer)

    title = "kubectl skips the gateway, and labels a sandbox in ns-b as team-a's"
    with step(stack, title, name="forged", decision="deny"):
        refused = stack.cluster.kubectl("create", "--filename", str(forged))
        print(f"   {refused.stderr.strip()}")
        expect("[tenant-label]" in refused.stderr, refused)
    return ids


def suggest(stack: Stack, keys: dict[str, str], ids: dict[str, str], forged: Path) -> None:
    sandboxes = f"{stack.sandgate.urls['gateway']}/v1/sandboxes"
    kubectl = f"{shutil.which('kubectl')} --kubeconfig {stack.cluster.kubeconfig()}"
    print(f"""
== Everything is still running. Try these in another terminal, and press Ctrl-C here to stop.

   curl -H '{KEY_HEADER}: {keys["team-a"]}' {sandboxes}
   curl -H '{KEY_HEADER}: {keys["team-b"]}' {sandboxes}/{ids["team-a"]}
   {kubectl} get batchsandboxes -A --show-labels
   {kubectl} create -f {forged}
   tail -f {stack.sandgate.audit_file}

   Change a key in {stack.sandgate.tenants_file}, and the old one stops working within a second.""")


def main() -> None:
    parser = argparse.ArgumentParser(prog="hack/demo", description="Shows sandgate at work.")
    parser.add_argument("--exit", action="store_true", help="stop after the tour")
    stay = not parser.parse_args().exit
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    logging.getLogger("opensandbox").setLevel(logging.ERROR)

    keys = {tenant: f"{tenant}-{secrets.token_hex(8)}" for tenant in ("team-a", "team-b")}
    tenants = [
        {"name": name, "namespace": name.replace("team", "ns"), "api_keys": [key]}
        for name, key in keys.items()
    ]
    print(f"Starting etcd, kube-apiserver, OpenSandbox server {NEWEST} and sandgate on loopback.")
    print("No container runs: stand-ins make the pods, and answer in their place.")
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="sandgate-demo-") as directory,
        Stack(Path(directory), tenants) as stack,
    ):
        forged = Path(directory, "forged.yaml")
        forged.write_text(FORGED)
        ids = tour(stack, keys, forged)
        if stay:
            suggest(stack, keys, ids, forged)
            sys.stdout.flush()
            signal.pause()


if __name__ == "__main__":
    main()
