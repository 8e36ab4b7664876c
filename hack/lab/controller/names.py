"""The labels, annotations and finalizers that upstream's controller writes."""

ENDPOINTS = "sandbox.opensandbox.io/endpoints"
ALLOC_STATUS = "sandbox.opensandbox.io/alloc-status"
ALLOC_RELEASE = "sandbox.opensandbox.io/alloc-release"
ALLOC_RELEASED = "sandbox.opensandbox.io/alloc-released"

SANDBOX_NAME = "batch-sandbox.sandbox.opensandbox.io/name"
POD_INDEX = "batch-sandbox.sandbox.opensandbox.io/pod-index"
POOL_NAME = "sandbox.opensandbox.io/pool-name"
POOL_REVISION = "sandbox.opensandbox.io/pool-revision"
SNAPSHOT_NAME = "sandbox.opensandbox.io/sandbox-snapshot-name"
NODE_ACCESS = "sandbox.opensandbox.io/privileged-node-access"

TASK_FINALIZER = "batch-sandbox.sandbox.opensandbox.io/task-cleanup"
POOL_FINALIZER = "pool.sandbox.opensandbox.io/pool-allocation"
SNAPSHOT_FINALIZER = "sandboxsnapshot.sandbox.opensandbox.io/cleanup"

TASK_PORT = 5758

# The stand-in's defaults for what upstream takes from its command line.
SNAPSHOT_REGISTRY = "snapshots.example/sandboxes"
PUSH_SECRET, PULL_SECRET = "snapshot-push", "snapshot-pull"
