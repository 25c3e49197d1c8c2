"""Paths on a local disk or on object storage, behind one interface."""

import os
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit, urlunsplit

import pyarrow as pa
from pyarrow import fs

from raypipe.errors import InputError

PARTIAL_PREFIX = ".partial-"


@lru_cache(maxsize=32)
def _filesystem(root: str) -> tuple[fs.FileSystem, str]:
    if not root:
        return fs.LocalFileSystem(), ""
    try:
        filesystem, base = fs.FileSystem.from_uri(root)
    except (pa.ArrowException, OSError, ValueError, ImportError) as error:
        cause = str(error).replace(root, without_secrets(root))
        raise InputError(f"Cannot open {without_secrets(root)}: {cause}. Check the URI.") from None
    return filesystem, base.rstrip("/")


def without_secrets(text: str) -> str:
    """A URI without its password and query, which may hold keys. Any other text is unchanged."""
    if "://" not in text:
        return text
    parts = urlsplit(text)
    host = parts.netloc.rpartition("@")[2] if parts.password else parts.netloc
    return f"{parts.scheme}://{host}{parts.path}"


@dataclass(frozen=True)
class Location:
    """A file or folder. `root` is the bucket's URI, or empty on a local disk."""

    root: str
    path: str

    @classmethod
    def of(cls, text: str | os.PathLike[str]) -> "Location":
        text = os.fspath(text)
        if "://" not in text:
            return cls("", os.path.normpath(Path(text).expanduser().absolute()))
        parts = urlsplit(text)
        if parts.scheme == "file":
            return cls.of(unquote(parts.path))
        return cls(urlunsplit((parts.scheme, parts.netloc, "", parts.query, "")), parts.path.rstrip("/"))

    def __truediv__(self, name: str) -> "Location":
        return Location(self.root, f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return without_secrets(self.root) + self.path

    @property
    def uri(self) -> str:
        """What `Location.of` takes. Unlike `str`, it keeps any keys."""
        bucket, separator, query = self.root.partition("?")
        return bucket + self.path + separator + query

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.root, self.path.rpartition("/")[0] or ("/" if self.is_local else ""))

    @property
    def is_local(self) -> bool:
        return not self.root

    @property
    def filesystem(self) -> fs.FileSystem:
        return _filesystem(self.root)[0]

    @property
    def filesystem_path(self) -> str:
        return _filesystem(self.root)[1] + self.path

    def shown(self) -> str:
        """The short form for messages: relative where it lies under the working directory."""
        if self.is_local and Path(self.path).is_relative_to(Path.cwd()):
            return str(Path(self.path).relative_to(Path.cwd()))
        return str(self)

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.filesystem_path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def entries(self, recursive: bool = False) -> list[tuple["Location", fs.FileInfo]]:
        """What lies in this folder, sorted by path; nothing if there is no such folder."""
        selector = fs.FileSelector(self.filesystem_path, allow_not_found=True, recursive=recursive)
        base = len(_filesystem(self.root)[1])
        infos = sorted(self.filesystem.get_file_info(selector), key=lambda info: info.path)
        return [(Location(self.root, info.path[base:]), info) for info in infos]

    def children(self) -> list["Location"]:
        return [location for location, _ in self.entries()]

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.filesystem_path)

    def read(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    def make_folder(self) -> None:
        if self.is_local:  # object storage has no folders
            Path(self.path).mkdir(parents=True, exist_ok=True)

    def write(self, content: bytes | pa.Buffer, durable: bool = False) -> None:
        """Replace the file at once, so that no reader sees part of it. `durable` outlasts a power cut."""
        if not self.is_local:  # an object appears only when its upload completes
            with self.filesystem.open_output_stream(self.filesystem_path, compression=None) as stream:
                stream.write(content)
            return
        self.parent.make_folder()
        partial = Path(self.path).with_name(PARTIAL_PREFIX + uuid.uuid4().hex)
        try:
            with partial.open("wb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def move_to(self, destination: "Location") -> None:
        self.filesystem.move(self.filesystem_path, destination.filesystem_path)

    def remove(self) -> None:
        """Remove the file, or the folder and all in it, if it is there."""
        with suppress(FileNotFoundError):
            if self.info().type == fs.FileType.Directory:
                self.filesystem.delete_dir(self.filesystem_path)
            elif self.exists():
                self.filesystem.delete_file(self.filesystem_path)
