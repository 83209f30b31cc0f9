"""Builds the action's image with buildah and runs it the way GitHub's runner does.

No Docker engine or image registry is needed: the base is a Debian root made by debootstrap. The
container shares the host's network, so it reaches fakes on 127.0.0.1, which a real one would not.
"""

import fcntl
import hashlib
import json
import os
import shutil
import ssl
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.oracles import ROOT, missing, need_tool

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agentgate-image"
_PACKAGES = "python3,python3-pip,python3-venv,python-is-python3,ca-certificates"
_HOST_CERTIFICATES = "/etc/ssl/host-certificates.crt"


@dataclass(frozen=True)
class ContainerResult:
    exit_code: int
    output: str


@dataclass(frozen=True)
class Image:
    id: str
    entrypoint: tuple[str, ...]

    def run(
        self,
        env: Mapping[str, str],
        workspace: Path,
        *,
        argv: Sequence[str] | None = None,
        timeout: float = 300,
    ) -> ContainerResult:
        """Run the entrypoint (or `argv`) in a new container. `env` holds the host's paths."""
        container = _buildah("from", "--pull-never", self.id)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                mounts = _mounts(env, workspace, Path(scratch))
                passed = {name: _translate(value, mounts) for name, value in env.items()}
                passed["HOME"] = "/github/home"
                options = [f"--volume={host}:{inside}" for inside, host in mounts.items()]
                options += [f"--env={name}={value}" for name, value in passed.items()]
                options += ["--workingdir=/github/workspace", container, "--"]
                done = _execute([*_command(), "run", *options, *(argv or self.entrypoint)], timeout)
        finally:
            _buildah("rm", container)
        return ContainerResult(done.returncode, done.stdout)


def build_image(context: Path = ROOT, *, uncached: bool = False) -> Image:
    """Build the Dockerfile in `context`, reusing layers unless `uncached`. Skips the test where it cannot."""
    need_tool("buildah")
    if os.geteuid() != 0:
        missing("building the image needs root")
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock, tempfile.TemporaryDirectory() as scratch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        id_file = Path(scratch) / "id"
        options = [
            "--layers",
            "--pull-never",
            f"--build-arg=BASE={build_base_image()}",
            f"--iidfile={id_file}",
        ]
        _buildah("bud", *options, *["--no-cache"] * uncached, "--tag=localhost/agentgate", str(context))
        image = id_file.read_text().removeprefix("sha256:")
    config = json.loads(_buildah("inspect", "--type=image", image))["OCIv1"]["config"]
    return Image(image, tuple(config["Entrypoint"]))


def build_base_image() -> str:
    """Build a substitute for python:slim, with the host's certificates to reach the same registries."""
    certificates = Path(ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt")
    key = hashlib.sha256(_PACKAGES.encode() + certificates.read_bytes()).hexdigest()[:12]
    name = f"localhost/python-base:{key}"
    if _execute([*_command(), "inspect", "--type=image", name]).returncode == 0:
        return name
    container = _buildah("from", "scratch")
    _buildah("add", container, str(_debian_root()), "/")
    _buildah("copy", container, str(certificates.resolve()), _HOST_CERTIFICATES)
    variables = ("PIP_CERT", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")
    _buildah("config", *(f"--env={variable}={_HOST_CERTIFICATES}" for variable in variables), container)
    _buildah("commit", "--rm", container, name)
    return name


def measure_image_size(image: str) -> int:
    """Return the unpacked size of all its layers, in bytes."""
    manifest = json.loads(json.loads(_buildah("inspect", "--type=image", image))["Manifest"])
    return sum(layer["size"] for layer in manifest["layers"])


def _debian_root() -> Path:
    root = CACHE / "debian"
    if not root.exists():
        partial = Path(tempfile.mkdtemp(dir=CACHE)) / "debian"
        options = ["--variant=minbase", f"--include={_PACKAGES}", "bookworm", str(partial)]
        _checked([need_tool("debootstrap"), *options])
        partial.rename(root)
    shutil.rmtree(root / "var/cache/apt/archives", ignore_errors=True)
    return root


def _mounts(env: Mapping[str, str], workspace: Path, scratch: Path) -> dict[str, Path]:
    temp = Path(env.get("RUNNER_TEMP", scratch))
    mounts = {
        "/github/workspace": workspace,
        "/github/home": temp / "_github_home",
        "/github/workflow": temp / "_github_workflow",
        "/github/file_commands": temp / "_runner_file_commands",
        "/github/runner_temp": temp,
    }
    for host in mounts.values():
        host.mkdir(parents=True, exist_ok=True)
    return mounts


def _translate(value: str, mounts: Mapping[str, Path]) -> str:
    """Like the runner, rewrite only a value that begins with a mounted folder."""
    for inside, host in sorted(mounts.items(), key=lambda mount: -len(str(mount[1]))):
        if value == str(host) or value.startswith(f"{host}/"):
            return inside + value.removeprefix(str(host))
    return value


def _command() -> list[str]:
    # vfs works anywhere but copies the whole root for each layer and container.
    driver = os.environ.get("STORAGE_DRIVER") or ("overlay" if _can_overlay() else "vfs")
    store = CACHE / driver
    return ["buildah", f"--storage-driver={driver}", f"--root={store}/root", f"--runroot={store}/run"]


def _can_overlay() -> bool:
    beneath = _checked(["stat", "--file-system", "--format=%T", str(CACHE)])
    return beneath in ("ext2/ext3", "xfs") and "overlay" in Path("/proc/filesystems").read_text()


def _buildah(*arguments: str) -> str:
    return _checked([*_command(), *arguments])


def _checked(argv: Sequence[str]) -> str:
    done = _execute(argv, stderr=subprocess.PIPE)
    if done.returncode:
        raise RuntimeError(f"{' '.join(argv)} failed:\n{done.stdout[-2000:]}\n{done.stderr[-3000:]}")
    return done.stdout.strip()


def _execute(
    argv: Sequence[str], timeout: float = 900, stderr: int = subprocess.STDOUT
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        argv,
        env={**os.environ, "BUILDAH_ISOLATION": "chroot"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=stderr,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
    )
