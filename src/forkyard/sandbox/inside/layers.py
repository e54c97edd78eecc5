"""Work on overlay layers that needs the rights of their owner. It runs beside the sandboxes, as a program."""

import os
import stat
import sys
import tarfile
from contextlib import ExitStack, suppress

from .trees import remove

_OPAQUE = "user.overlay.opaque"


def flatten(target: str, *layers: str) -> None:
    """Merge layers, lowest first, by hard links. Marks of removal are kept, since the image lies below."""
    for layer in layers:
        pending, folders = [(layer, target)], []
        while pending:
            source, path = pending.pop()
            status = os.lstat(source)
            if not stat.S_ISDIR(status.st_mode):
                remove(path)
                os.link(source, path, follow_symlinks=False)
                continue
            replaces = os.path.lexists(path) and not stat.S_ISDIR(os.lstat(path).st_mode)
            replaces = replaces or _opaque(source)
            if replaces:
                remove(path)
            os.makedirs(path, exist_ok=True)
            if replaces:
                os.setxattr(path, _OPAQUE, b"y")
            folders.append((path, status))
            pending += [(f"{source}/{name}", f"{path}/{name}") for name in os.listdir(source)]
        for path, status in folders:
            os.chown(path, status.st_uid, status.st_gid)
            os.chmod(path, stat.S_IMODE(status.st_mode))
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
            with suppress(OSError):  # as a copied-up folder has, so that its listing leaves out the marks
                os.setxattr(path, "user.overlay.origin", b"")


def _opaque(folder: str) -> bool:
    with suppress(OSError):
        return os.getxattr(folder, _OPAQUE) == b"y"
    return False


def unpack(target: str, *archives: str, owners: bool = False) -> None:
    """Apply an image's layers in order. With `target` as the root, no name or link in them can lead out of it."""
    tarfile.pwd = tarfile.grp = None  # type: ignore[attr-defined]
    with ExitStack() as stack:
        opened = [stack.enter_context(tarfile.open(archive)) for archive in archives]
        os.chroot(target)
        os.chdir("/")
        sys.path.clear()
        for archive in opened:
            members = archive.getmembers()
            for member in members:
                if member.isdir() and os.path.islink(member.name):  # or the folder's content would go to the target
                    os.unlink(member.name)
            for member in members:
                folder = os.path.dirname(member.name) or "."
                name = os.path.basename(member.name)
                if name.startswith(".wh.") and os.path.isdir(folder):
                    for gone in os.listdir(folder) if name == ".wh..wh..opq" else filter(None, [name[4:]]):
                        remove(f"{folder}/{gone}")
            for member in members:
                if not (member.isdev() or os.path.basename(member.name).startswith(".wh.")):
                    _extract(archive, member, owners)
    if os.path.islink("/etc/resolv.conf"):
        os.unlink("/etc/resolv.conf")
    remove("/etc/hosts")  # an engine covers the image's with its own, so it is often empty


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, owners: bool) -> None:
    if not (member.isdir() and os.path.isdir(member.name)):
        remove(member.name)
    if not owners or max(member.uid, member.gid) > 0xFFFF:
        member.uid = member.gid = 0
        member.mode = member.mode & 0o1777 | (0o700 if member.isdir() else 0o600)  # its root may have no capabilities
    setattr(archive, "extraction_filter", lambda member, _: member)  # noqa: B010  (not in early 3.11)
    archive.extract(member)


if __name__ == "__main__":
    try:
        if sys.argv[1] == "flatten":
            flatten(*sys.argv[2:])
        else:
            unpack(*sys.argv[2:], owners=sys.argv[1] == "unpack_with_owners")
    except (OSError, EOFError, KeyError, tarfile.TarError) as error:
        sys.exit(str(error))
