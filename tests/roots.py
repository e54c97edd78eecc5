"""A root folder with busybox and nothing else, and the same as an image in a registry."""

import gzip
import hashlib
import io
import json
import shutil
import subprocess
import tarfile
from urllib.request import Request, urlopen

import pytest


def busybox_root(folder):
    if not (busybox := shutil.which("busybox")):
        pytest.skip("install busybox-static")
    (folder / "bin").mkdir(parents=True)
    shutil.copy(busybox, folder / "bin")
    for name in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        (folder / "bin" / name).symlink_to("busybox")
    (folder / "etc" / "old").mkdir(parents=True)
    (folder / "etc" / "old" / "file").write_text("from the image\n")
    return folder


def layer(folder=None, files=(), links=(), owner=0):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        if folder:
            archive.add(folder, ".")
        for name, target in dict(links).items():
            (info := tarfile.TarInfo(name)).type, info.linkname = tarfile.SYMTYPE, target
            archive.addfile(info)
        for name, text in dict(files).items():
            (info := tarfile.TarInfo(name)).size, info.uid = len(text), owner
            archive.addfile(info, io.BytesIO(text.encode()))
    return buffer.getvalue()


def push(registry, name, layers, **config):
    """`registry` is HOST:PORT. Returns the image's reference."""

    def digest(data):
        return f"sha256:{hashlib.sha256(data).hexdigest()}"

    def send(method, url, data=b"", kind="application/octet-stream"):
        return urlopen(Request(url, data, {"Content-Type": kind}, method=method))

    def blob(data, kind):
        place = send("POST", f"{base}/blobs/uploads/").headers["Location"]
        send("PUT", f"{place}&digest={digest(data)}", data)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest(data), "size": len(data)}

    base, rootfs = f"http://{registry}/v2/{name}", {"type": "layers", "diff_ids": list(map(digest, layers))}
    settings = json.dumps({"architecture": "amd64", "os": "linux", "config": config, "rootfs": rootfs}).encode()
    manifest = {"schemaVersion": 2, "mediaType": (kind := "application/vnd.oci.image.manifest.v1+json")}
    manifest |= {"config": blob(settings, "config.v1+json")}
    manifest |= {"layers": [blob(gzip.compress(data, 1), "layer.v1.tar+gzip") for data in layers]}
    send("PUT", f"{base}/manifests/1", json.dumps(manifest).encode(), kind)
    return f"{registry}/{name}:1"
