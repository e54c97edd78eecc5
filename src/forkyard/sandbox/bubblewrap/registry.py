"""Pulling an image's configuration and layers from an OCI registry."""

import hashlib
import json
import os
import platform
import re
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from forkyard.core.errors import BadInput, SandboxError

_KINDS = ("oci.image.index.v1", "oci.image.manifest.v1")
_DOCKER_KINDS = ("docker.distribution.manifest.list.v2", "docker.distribution.manifest.v2")
_ACCEPT = ", ".join(f"application/vnd.{kind}+json" for kind in (*_KINDS, *_DOCKER_KINDS))
_REFERENCE = re.compile(
    r"(?:(?P<host>localhost(?::\d+)?|[\w-]+(?:\.[\w-]+)+(?::\d+)?|[\w-]+:\d+)/)?"
    r"(?P<name>[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*)(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)
_HUB = "docker.io"


class Reference(NamedTuple):
    host: str
    name: str
    version: str


def parse(text: str) -> Reference:
    found = _REFERENCE.fullmatch(text)
    if not found:
        raise BadInput(f"{text!r} is not an image: give an OCI reference, a folder that starts with / or ./, or host")
    host = found["host"] or _HUB
    name = f"library/{found['name']}" if host == _HUB and "/" not in found["name"] else found["name"]
    return Reference(host, name, found["digest"] or found["tag"] or "latest")


class Registry:
    """Plain HTTP is for loopback alone. Credentials are those that `docker login` wrote to its file."""

    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.authorization = ""
        host = reference.host
        scheme = "http" if host.partition(":")[0] in ("localhost", "127.0.0.1") else "https"
        server = f"registry-1.{_HUB}" if host == _HUB else host
        self.base = f"{scheme}://{server}/v2/{reference.name}"

    def pull(self, folder: Path) -> tuple[dict[str, Any], list[Path]]:
        label = "{}/{}:{}".format(*self.reference)
        try:
            manifest = self._manifest(self.reference.version)
            if "manifests" in manifest:
                manifest = self._manifest(_for_this_machine(manifest["manifests"], label))
            if any("zstd" in layer["mediaType"] for layer in manifest["layers"]):
                raise BadInput(f"{label} has zstd layers, which only the Docker, Podman and Kubernetes runtimes read")
            config = json.loads(self._blob(manifest["config"]["digest"], folder).read_bytes())
            return config.get("config") or {}, [self._blob(layer["digest"], folder) for layer in manifest["layers"]]
        except HTTPError as error:
            if error.code in (401, 403, 404):
                raise BadInput(f"{label}: no such image, or it needs `docker login` (HTTP {error.code})") from None
            raise SandboxError(f"{label} could not be pulled: HTTP {error.code}") from None
        except BadInput:
            raise
        except (OSError, HTTPException, LookupError, TypeError, ValueError) as error:
            raise SandboxError(f"{label} could not be pulled: {error}") from None

    def _manifest(self, version: str) -> Any:
        with self._get(f"manifests/{version}") as reply:
            body = reply.read(4 << 20)
        if ":" in version and version != f"sha256:{hashlib.sha256(body).hexdigest()}":
            raise ValueError("the manifest does not match its digest")
        return json.loads(body)

    def _blob(self, digest: str, folder: Path) -> Path:
        path = folder / hashlib.sha256(digest.encode()).hexdigest()
        content = hashlib.sha256()
        with self._get(f"blobs/{digest}") as reply, path.open("wb") as file:
            while data := reply.read(1 << 20):
                content.update(data)
                file.write(data)
        if digest != f"sha256:{content.hexdigest()}":
            raise ValueError(f"{digest} does not match its content")
        return path

    def _get(self, path: str) -> Any:
        try:
            return _open(f"{self.base}/{path}", self.authorization)
        except HTTPError as error:
            if error.code != 401:
                raise
            self.authorization = self._authorize(error.headers.get("WWW-Authenticate", ""))
            return _open(f"{self.base}/{path}", self.authorization)

    def _authorize(self, challenge: str) -> str:
        basic = _login(self.reference.host)
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer") or not fields["realm"].startswith(("https:", self.base[:5])):
            return basic
        query = urlencode({"service": fields.get("service", ""), "scope": f"repository:{self.reference.name}:pull"})
        with _open(f"{fields['realm']}?{query}", basic) as reply:
            granted = json.load(reply)
        return f"Bearer {granted.get('token') or granted['access_token']}"


def _open(url: str, authorization: str) -> Any:
    request = Request(url, headers={"Accept": _ACCEPT})
    if authorization:
        request.add_unredirected_header("Authorization", authorization)  # blobs are served from elsewhere
    return urlopen(request, timeout=60)


def _login(host: str) -> str:
    with suppress(OSError, ValueError, LookupError):
        folder = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
        for name, entry in json.loads((folder / "config.json").read_bytes())["auths"].items():
            if name.removeprefix("https://").removeprefix("index.").partition("/")[0] == host:
                return f"Basic {entry['auth']}"
    return ""


def _for_this_machine(manifests: list[dict[str, Any]], label: str) -> str:
    wanted = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    for entry in manifests:
        if (entry.get("platform", {}).get("os"), entry.get("platform", {}).get("architecture")) == ("linux", wanted):
            return str(entry["digest"])
    raise BadInput(f"{label} has no image for linux/{wanted}")
