"""The files of a database as it was loaded, and making a used copy equal to them again, byte for byte."""

import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path


class PristineFiles:
    """A copy's files are dated 1970, so any write shows, however coarse the clock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sizes = {file.name: file.stat().st_size for file in folder.iterdir()}
        self.owner = folder.stat()

    def make_folder(self, copy: Path) -> None:
        copy.mkdir(0o700)
        self._hand_over(copy)

    def differing(self, copy: Path) -> set[str]:
        """The names of the files that were written, added or removed."""
        with os.scandir(copy) as entries:
            found = {entry.name: (entry.stat().st_size, entry.stat().st_mtime_ns) for entry in entries}
        intact = {name for name, size in self.sizes.items() if found.get(name) == (size, 0)}
        return (found.keys() | self.sizes.keys()) - intact

    def restore(self, copy: Path, names: Collection[str], pages: Mapping[str, Collection[int]], page_size: int) -> None:
        """Of a file in `pages`, only the pages at those offsets were written. Any other is copied whole."""
        for name in names:
            file = copy / name
            if name not in self.sizes:
                file.unlink()
                continue
            if name in pages and file.exists() and file.stat().st_size >= self.sizes[name]:
                self._patch(file, pages[name], page_size)
            else:
                file.unlink(missing_ok=True)
                shutil.copyfile(self.folder / name, file)
                self._hand_over(file)
            os.utime(file, ns=(0, 0))

    def _patch(self, file: Path, offsets: Collection[int], page_size: int) -> None:
        with (self.folder / file.name).open("rb") as source, file.open("r+b") as target:
            target.truncate(self.sizes[file.name])
            for offset in sorted(offsets):
                target.seek(offset)
                target.write(os.pread(source.fileno(), page_size, offset))

    def _hand_over(self, path: Path) -> None:
        if os.geteuid() != self.owner.st_uid:  # root runs the server as another user
            os.chown(path, self.owner.st_uid, self.owner.st_gid)
