"""The kit: this Python, cut down to what `inside` imports, with its loader and libraries, so it runs in any image.

Build it with `python kit.py FOLDER`, on a Linux with glibc. It needs the standard library alone.
"""

import json
import py_compile
import re
import shutil
import subprocess
import sys
from pathlib import Path

MOUNT = "/.forkyard"
VARIABLE = "FORKYARD_KIT_IMAGE"  # an image that has the kit at MOUNT, and `cp`
CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID")  # for package managers
MEMORY_MB = 24  # allowed beyond a sandbox's limit, for the daemon and a supervisor
_LIST_MODULES = """
import sys, runpy, encodings.ascii, encodings.latin_1, inside.daemon, json
print(json.dumps({name: getattr(module, "__file__", None) for name, module in sys.modules.items()}))
"""


def daemon_command(mode: str, kit: str = MOUNT, **settings: object) -> list[str]:
    """The interpreter has another name, so that `pkill -f python` in a sandbox spares it."""
    python = [f"{kit}/loader", "--library-path", f"{kit}/lib", f"{kit}/forkyard", "-ISBXutf8"]
    return [*python, "-m", "inside.daemon", mode, json.dumps(settings)]


def copy_command(target: str) -> list[str]:
    return ["cp", "-R", f"{MOUNT}/.", target]


def build(folder: Path) -> None:
    (folder / "lib").mkdir(parents=True)
    shutil.copy(sys.executable, folder / "forkyard")
    (folder / "forkyard._pth").write_text("modules\n")
    binaries = [Path(sys.executable).resolve()]
    for name, source in _modules().items():
        target = folder.joinpath("modules", *name.split("."))
        if source.name == "__init__.py":
            target /= "__init__"
        if source.suffix == ".py":
            py_compile.compile(str(source), f"{target}.pyc", name, doraise=True, optimize=2)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target.with_name(source.name))
            binaries.append(source)
    needed = subprocess.check_output(["ldd", *binaries], text=True)
    for name, path in set(re.findall(r"^\s+([^/\s]+) => (/\S+)", needed, re.M)):
        shutil.copy(path, folder / "lib" / name)
    loader = Path(re.findall(r"^\s+(/\S+) ", needed, re.M)[0]).read_bytes()
    # The sandbox's own list of libraries to preload is not for us. Both paths have the same length.
    (folder / "loader").write_bytes(loader.replace(b"/etc/ld.so.preload", b"/.forkyard/preload"))
    (folder / "loader").chmod(0o755)
    subprocess.run([*daemon_command("", str(folder))[:5], "-c", "import inside.daemon"], check=True)


def _modules() -> dict[str, Path]:
    listed = json.loads(subprocess.check_output([sys.executable, "-SBEc", _LIST_MODULES], cwd=Path(__file__).parent))
    return {name: Path(path) for name, path in listed.items() if path and name != "os.path"}


if __name__ == "__main__":
    build(Path(sys.argv[1]).absolute())
