"""bubblewrap's command lines."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from forkyard.sandbox.programs import HERE
from forkyard.sandbox.spec import HOST, Spec

# Being the first process, it cannot be killed from inside. While it waits for its child, it reaps every orphan.
_HOLDER = "echo ready; until (read _; exit 0); do :; done"
_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
# Nothing else of /etc is shown: it holds keys, password hashes and the tokens of package indexes.
_SETTINGS = ["alternatives", "ld.so.cache", "localtime", "os-release", "protocols", "services", "mime.types", "fonts"]
_SETTINGS += ["ssl/certs", "ssl/openssl.cnf", "pki/ca-trust/extracted"]
_OWN_SETTINGS = {
    "passwd": "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    "group": "root:x:0:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "apt/apt.conf.d/00-one-user": 'APT::Sandbox::User "root";\n',  # there may be no other to download as
}


def sandbox(bwrap: str, spec: Spec, lowers: Sequence[Path], upper: Path, work: Path) -> list[str]:
    """`lowers` are the base, the image and the frozen layers. The launcher makes the namespace of `users`."""
    isolation = ["--unshare-ipc", "--unshare-pid", "--unshare-uts", "--unshare-cgroup-try"]
    if not spec.network:
        isolation.append("--unshare-net")
    if not spec.users:
        isolation += ["--unshare-user", "--disable-userns", "--uid", "0", "--gid", "0"]
    identity = ["--cap-drop", "ALL", "--hostname", "sandbox"]
    life = ["--as-pid-1", "--die-with-parent", "--new-session", "--info-fd", "3", "--chdir", "/"]
    root = [
        *(word for lower in lowers for word in ("--overlay-src", str(lower))),
        "--overlay",
        str(upper),
        str(work),
        "/",
    ]
    shared = ["--size", str(min(spec.limits.memory_mb, 1024) << 20), "--perms", "1777", "--tmpfs", "/dev/shm"]
    mounts = ["--proc", "/proc", "--dev", "/dev", *shared, "--remount-ro", "/dev"]
    if os.getuid() == 0:  # root owns its files, and the host shares their modes
        mounts += ["--remount-ro", "/proc"]
    if spec.image == HOST:
        mounts += [*_host_mounts(spec.hidden), "--ro-bind", str(lowers[1] / ".forkyard"), "/.forkyard"]
    mounts += [word for path in spec.mounts for word in ("--ro-bind", path, path)]
    mounts += _covers([*spec.hidden, str(HERE.parent)], map(Path, spec.mounts))  # the bundled worlds have solutions
    if spec.network:
        mounts += ["--ro-bind-try", "/etc/resolv.conf", "/etc/resolv.conf"]
    return [bwrap, *isolation, *identity, *life, *root, *mounts, "/bin/sh", "-c", _HOLDER]


def make_base(folder: Path) -> None:
    """The lowest layer: what every sandbox needs and an image may lack."""
    for name in ("proc", "dev", "etc/apt/apt.conf.d", "root", "tmp"):
        (folder / name).mkdir(parents=True)
    (folder / "tmp").chmod(0o1777)
    for name, text in _OWN_SETTINGS.items():
        (folder / "etc" / name).write_text(text)


def make_host(folder: Path) -> None:
    """The `host` image's own layer. Single files are copied, since each mount slows every start."""
    for name in ("var/tmp", "var/log", "home", "opt", ".forkyard/bin", "run", "workspace"):
        (folder / name).mkdir(parents=True)
    if Path("/usr/bin/python3").exists():  # as in most images, it also goes by `python`
        (folder / ".forkyard/bin/python").symlink_to("/usr/bin/python3")
    for path in _shown():
        point = folder / path.relative_to("/")
        point.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() and path.resolve().is_relative_to("/usr"):
            point.symlink_to(path.resolve())
        elif path.is_dir():
            point.mkdir()
        else:
            point.write_bytes(path.read_bytes())


def _shown() -> Iterator[Path]:
    paths = [*(Path("/", name) for name in _SYSTEM), *(Path("/etc", name) for name in _SETTINGS)]
    return (path for path in paths if os.path.exists(path))  # noqa: PTH110  (a folder on the way may be unreadable)


@lru_cache(maxsize=64)
def _host_mounts(hidden: tuple[str, ...]) -> list[str]:
    bound = [
        path for path in _shown() if path.is_dir() and not (path.is_symlink() and path.resolve().is_relative_to("/usr"))
    ]
    mounts = [word for path in bound for word in ("--ro-bind", str(path), str(path))]
    return mounts + _covers([*hidden, str(Path.home()), "/usr/local/etc", str(HERE.parent)], bound)


def _covers(hidden: Sequence[str], shown: Iterable[Path]) -> list[str]:
    tops = set(shown)
    if not tops:
        return []
    resolved = (Path(name).resolve() for name in hidden)
    folders = {folder for folder in resolved if folder.is_dir() and tops & set(folder.parents)}
    outermost = sorted(str(folder) for folder in folders if folders.isdisjoint(folder.parents))
    return [word for folder in outermost for word in ("--tmpfs", folder, "--remount-ro", folder)]
