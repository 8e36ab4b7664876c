import argparse
import logging
import signal
from pathlib import Path

from ..kube import (
    IGNORE,
    POOLS,
    RESOURCES,
    SANDBOXES,
    SNAPSHOTS,
    Client,
    Key,
    Object,
    annotations,
    controller_of,
    key_of,
)
from ..workqueue import WorkQueue
from . import STARTED, names
from .pools import PoolReconciler
from .sandboxes import SandboxReconciler
from .snapshots import SnapshotReconciler


def affected(obj: Object) -> list[Key]:
    """What to reconcile when `obj` changes."""
    key = key_of(obj)
    pool = key.resource == SANDBOXES and obj.get("spec", {}).get("poolRef")
    keys = [key, controller_of(obj), Key(POOLS, key.namespace, pool) if pool else None]
    return [it for it in keys if it and it.resource in (SANDBOXES, POOLS, SNAPSHOTS)]


def main() -> None:
    parser = argparse.ArgumentParser("python -m lab.controller")
    parser.add_argument("kubeconfig", type=Path)
    parser.add_argument("--snapshot-registry", default=names.SNAPSHOT_REGISTRY)
    parser.add_argument("--snapshot-push-secret", default=names.PUSH_SECRET)
    parser.add_argument("--resume-pull-secret", default=names.PULL_SECRET)
    parser.add_argument("--image-committer-image", default="image-committer:dev")
    args = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("lab").setLevel(logging.INFO)
    log = logging.getLogger("lab.controller")
    api, queue = Client(args.kubeconfig), WorkQueue(log)

    def changed(obj: Object) -> None:
        for key in affected(obj):
            queue.add(key)

    api.watch(list(RESOURCES.values()), changed)
    sandboxes, pools = SandboxReconciler(api, args.resume_pull_secret), PoolReconciler(api)
    snapshots = SnapshotReconciler(
        api, args.snapshot_registry, args.snapshot_push_secret, args.image_committer_image
    )
    reconcilers = {
        SANDBOXES: sandboxes.reconcile,
        POOLS: pools.reconcile,
        SNAPSHOTS: snapshots.reconcile,
    }

    def reconcile(key: Key) -> float | None:
        obj = api.get(key)
        return reconcilers[key.resource](obj) if obj and IGNORE not in annotations(obj) else None

    queue.start(reconcile, workers=4)
    log.info(STARTED)
    signal.pause()


main()
