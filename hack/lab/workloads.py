"""All the stand-ins that it takes for a cluster's sandboxes to run."""

from contextlib import ExitStack
from pathlib import Path

from .cluster import Cluster
from .collector import GarbageCollector
from .committer import ImageCommitter
from .controller import Controller
from .kubelet import Kubelet


class Workloads(ExitStack):
    def __init__(self, directory: Path, cluster: Cluster) -> None:
        super().__init__()
        self.controller = self.enter_context(
            Controller(directory, cluster.kubeconfig("controller"))
        )
        self.kubelet = self.enter_context(Kubelet(directory, cluster))
        self.committer = self.enter_context(
            ImageCommitter(directory, cluster.kubeconfig("kubelet"), cluster.managed)
        )
        if not cluster.managed:
            self.enter_context(GarbageCollector(directory, cluster.kubeconfig("collector")))
