"""The Compose and Kubernetes files are well formed, by the schemas of those projects.

No Docker engine or cluster sees them. containers/deployment runs their containers with podman.
"""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support import recipes

pytestmark = pytest.mark.heavy

COMPOSE = ["check-jsonschema", "--builtin-schema", "vendor.compose-spec"]
KUBERNETES = ["kubernetes-validate", "--strict"]


def pod_with_ephemeral_container():
    """What `kubectl debug` makes of the profile."""
    added = {"name": "ncai", "image": "ncai", "targetContainerName": "app"} | recipes.ephemeral()
    spec = {"containers": [{"name": "app", "image": "app"}], "ephemeralContainers": [added]}
    return [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec}]


@pytest.mark.parametrize(
    ("validator", "documents", "key"),
    [
        (COMPOSE, lambda: [recipes.compose()], "cap_add"),
        (KUBERNETES, recipes.daemon_set, "hostPID"),
        (KUBERNETES, pod_with_ephemeral_container, "runAsNonRoot"),
    ],
    ids=["compose", "daemon set", "ephemeral"],
)
def test_a_file_is_valid_and_would_not_be_with_a_misspelt_key(validator, documents, key, tmp_path):
    def validate(text):
        (path := tmp_path / "file.yaml").write_text(text)
        program = Path(sys.executable).with_name(validator[0])
        return subprocess.run([program, *validator[1:], path], capture_output=True, text=True)

    text = yaml.safe_dump_all(documents())
    done = validate(text)
    assert done.returncode == 0, done.stdout + done.stderr
    done = validate(text.replace(key, f"{key}x"))
    assert done.returncode != 0
    assert f"{key}x" in done.stdout + done.stderr


def test_what_the_files_refer_to_exists():
    services = recipes.compose()["services"]
    build = services["ncai"]["build"]
    assert (recipes.DOCKER / build["context"] / build["dockerfile"]).is_file()
    assert services["ncai"]["pid"].removeprefix("service:") in services["ncai"]["depends_on"]
    assert set(services["ncai"]["depends_on"]) <= set(services)

    namespace, daemon_set = recipes.daemon_set()
    assert daemon_set["metadata"]["namespace"] == namespace["metadata"]["name"]
    pod = daemon_set["spec"]["template"]
    assert daemon_set["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    mounted = {mount["name"] for mount in pod["spec"]["containers"][0]["volumeMounts"]}
    assert mounted == {volume["name"] for volume in pod["spec"]["volumes"]}


def test_the_profile_sets_nothing_that_kubectl_or_an_ephemeral_container_forbids():
    by_kubectl = {"name", "image", "command", "lifecycle", "volumeDevices"}
    by_the_api = {"ports", "resources", "livenessProbe", "readinessProbe", "startupProbe"}
    assert not set(recipes.ephemeral()) & (by_kubectl | by_the_api)
