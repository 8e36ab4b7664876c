"""A node runs any cached image, such as another tenant's snapshot, by part of its id."""

from lab.cluster import API
from lab.node import images
from lab.node.commands import kubectl
from lab.node.control_plane import api
from lab.process import eventually
from support import denial, manifest

PRIVATE = "registry.example/private:lab"


def pod_spec(image):
    container = {"name": "main", "image": image, "imagePullPolicy": "Never"}
    return {"restartPolicy": "Never", "containers": [container | {"command": ["cat", "/secret"]}]}


def test_a_sandbox_cannot_name_an_image_by_a_prefix_of_its_id(alice, tmp_path):
    (tmp_path / "secret").write_text("only in this image")
    with images.image(PRIVATE) as layer:
        layer.busybox()
        layer.copy(tmp_path / "secret", "/secret")
    prefix = eventually(lambda: images.image_id(PRIVATE))[: len("sha256:") + 8]

    pods = "/api/v1/namespaces/default/pods"
    pod = {"metadata": {"name": "by-prefix"}, "spec": pod_spec(prefix)}
    api().post(pods, json=pod).raise_for_status()
    eventually(lambda: api().get(f"{pods}/by-prefix").json()["status"]["phase"] == "Succeeded")
    assert kubectl("logs", "by-prefix", "--namespace=default") == "only in this image"

    def create(image):
        sandbox = manifest("probe")
        sandbox["spec"] |= {"replicas": 1, "template": {"spec": pod_spec(image)}}
        collection = f"{API}/namespaces/{alice.namespace}/batchsandboxes"
        return api().post(collection, json=sandbox, params={"dryRun": "All"})

    assert create(images.BUSYBOX).status_code == 201
    assert "[snapshots]" in denial(create(prefix))
