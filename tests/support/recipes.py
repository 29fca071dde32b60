"""The files of docker/, and the `podman run` options that mean the same."""

from pathlib import Path

import yaml

DOCKER = Path(__file__).parents[2] / "docker"


def compose():
    return yaml.safe_load((DOCKER / "compose.yaml").read_text())


def ephemeral():
    return yaml.safe_load((DOCKER / "kubernetes/ephemeral.yaml").read_text())


def daemon_set():
    """The namespace, and the DaemonSet."""
    return list(yaml.safe_load_all((DOCKER / "kubernetes/daemonset.yaml").read_text()))


def service_options(service):
    return [
        *_confinement(service["cap_drop"], service["cap_add"], service["read_only"]),
        *(f"--security-opt={each}" for each in service["security_opt"]),
        *(f"--tmpfs={each}" for each in service["tmpfs"]),
    ]


def container_options(container):
    context = container["securityContext"]
    capabilities = context["capabilities"]
    read_only = context.get("readOnlyRootFilesystem")
    return [
        *_confinement(capabilities["drop"], capabilities["add"], read_only),
        *([] if context["allowPrivilegeEscalation"] else ["--security-opt=no-new-privileges"]),
        f"--user={context['runAsUser']}",
    ]


def _confinement(dropped, added, read_only):
    return [
        *(f"--cap-drop={each}" for each in dropped),
        *(f"--cap-add={each}" for each in added),
        # Podman alone would mount a /tmp unasked.
        *(["--read-only", "--read-only-tmpfs=false"] if read_only else []),
    ]
