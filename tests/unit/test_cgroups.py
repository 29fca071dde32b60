"""The cgroup paths of the engines, with each driver."""

import pytest

from ncai_server.linux.cgroups import container_in

ID, OTHER = "5e" * 32, "a7" * 32
POD = "pod3f2b7c1e_9d4a_4c6b_8e1f_0a5d6c7b8e9f"
USER = "/user.slice/user-1000.slice/user@1000.service"
BURSTABLE = f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-{POD}.slice"


@pytest.mark.parametrize(
    "path",
    [
        f"/docker/{ID}",
        f"/system.slice/docker-{ID}.scope",
        f"{USER}/user.slice/docker-{ID}.scope",
        f"/libpod_parent/libpod-{ID}",
        f"/libpod_parent/{OTHER}/libpod-{ID}",
        f"/machine.slice/libpod-{ID}.scope/container",
        f"{USER}/user.slice/libpod-{ID}.scope/init.scope",
        f"/system.slice/web.service/libpod-payload-{ID}",
        f"/default/{ID}",
        f"/system.slice/nerdctl-{ID}.scope",
        f"/kubepods/besteffort/{POD}/{ID}",
        f"/kubepods/{POD}/crio-{ID}",
        f"{BURSTABLE}/cri-containerd-{ID}.scope",
        f"{BURSTABLE}/crio-{ID}.scope/container",
        f"/system.slice/containerd.service/kubepods-{POD}.slice:cri-containerd:{ID}",
        f"/system.slice/docker-{OTHER}.scope/kubelet.slice/cri-containerd-{ID}.scope",
        f"/../{ID}",
        f"/../../kubepods-{POD}.slice/cri-containerd-{ID}.scope",
    ],
)
def test_a_container_is_found_in_either_version(path):
    assert container_in(f"0::{path}\n".encode()) == ID
    assert container_in(f"5:rdma:/\n4:cpu,cpuacct:{path}\n0::/\n".encode()) == ID


@pytest.mark.parametrize(
    "path",
    [
        "/",
        "/system.slice/docker.service",
        "/libpod_parent/conmon",
        f"/libpod_parent/{ID}/conmon",
        f"/machine.slice/libpod-conmon-{ID}.scope",
        f"{BURSTABLE}/crio-conmon-{ID}.scope",
        f"/system.slice/var-lib-docker-containers-{ID}-mounts-shm.mount",
        f"/docker/{ID}0",
        "/odd\rname:with:colons",
    ],
)
def test_monitors_and_services_are_in_no_container(path):
    assert container_in(f"0::{path}\n".encode()) is None
