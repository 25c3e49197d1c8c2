"""Paths on a local disk or on object storage, behind one interface."""

import functools
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from raypipe.errors import InputError
from raypipe.storage.fences import Fence, fence_around
from raypipe.storage.outages import ask_once, retry_outages
from raypipe.storage.services import Service, open_service

PARTIAL_PREFIX = ".partial-"  # starts the name of a file that is still being written
_NON_SECRET_OPTIONS = ("endpoint_override", "scheme", "region", "enable_tls", "credential_kind", "project_id")


def _split_uri(uri: str) -> tuple[str, str, str, str]:
    """Split a URI into its scheme, its host with any keys, its path and its query.

    A `?` starts the query only if `option=` follows it. Any other `?` is part of a glob pattern.
    """
    scheme, _, rest = uri.partition("://")
    host_and_path, *query = re.split(r"\?(?=\w+=)", rest, maxsplit=1)
    host, slash, path = host_and_path.partition("/")
    key_has_slash = ":" in host and "@" not in host and "@" in path
    if re.search(r"[#?]", host) or key_has_slash:
        raise InputError(f"Cannot read a {scheme}:// URI. In a key, write / as %2F, ? as %3F and # as %23.")
    return scheme.lower(), host, slash + path, "".join(query)


def _append_query(uri: str, query: str) -> str:
    return f"{uri}?{query}" if query else uri


def without_secrets(text: str) -> str:
    """Remove from a URI its keys, and every option that might be a key. Any other text is returned unchanged."""
    if "://" not in text:
        return text
    scheme, host, path, query = _split_uri(text)
    safe_options = [option for option in query.split("&") if option.partition("=")[0] in _NON_SECRET_OPTIONS]
    host_without_keys = re.sub(r".*:.*@", "", host)
    return _append_query(f"{scheme}://{host_without_keys}{path}", "&".join(safe_options))


def portable_path(path: str) -> str:
    """Turn a path or URI into the form that is safe to store: absolute, and without keys."""
    return without_secrets(path) if "://" in path else Location.of(path).path


@dataclass(frozen=True)
class Location:
    """A file or folder on a disk or on object storage. `root` is the bucket's URI, or empty on a local disk.

    In a folder whose lease this job has lost, `write`, `move_to` and `remove` raise LeaseLost. That holds in the job's
    other processes too, because a location takes its fence along when it is pickled.
    """

    root: str
    path: str
    fence: Fence | None = field(default=None, compare=False)  # in place of the one that this process has there

    @classmethod
    def of(cls, text: str | os.PathLike[str]) -> "Location":
        """Parse a local path or a URI. A local path is made absolute."""
        text = os.fspath(text)
        if "://" not in text:
            return cls("", os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 (Path raises on ~typo)
        scheme, host, path, query = _split_uri(text)
        if scheme == "file":
            return cls.of(unquote(path if host == "localhost" else host + path))
        return cls(_append_query(f"{scheme}://{host}", query), path.rstrip("/"))

    def __truediv__(self, name: str) -> "Location":
        return Location(self.root, f"{self.path.rstrip('/')}/{name}", self.fence)

    def __reduce__(self) -> tuple[type, tuple[str, str, Fence | None]]:
        return Location, (self.root, self.path, self._fence)

    def __str__(self) -> str:
        return without_secrets(self.root).partition("?")[0] + self.path

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @property
    def uri(self) -> str:
        """The text from which `Location.of` makes this location again. Unlike `str`, it keeps any keys."""
        bucket, separator, query = self.root.partition("?")
        return bucket + self.path + separator + query

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        """The folder that contains this location."""
        top_folder = "/" if self.is_local else ""
        return Location(self.root, self.path.rpartition("/")[0] or top_folder, self.fence)

    @property
    def is_local(self) -> bool:
        """Whether this is on a mounted disk, and not on object storage."""
        return not self.root

    @property
    def filesystem(self) -> fs.FileSystem:
        """The pyarrow filesystem that holds this location."""
        return self._service.filesystem

    @property
    def filesystem_path(self) -> str:
        """The path to pass to the methods of `filesystem`."""
        path = self._service.base_path + self.path
        return path if self.is_local else path.lstrip("/")  # an Azure account's root has no name

    @property
    def _service(self) -> Service:
        try:
            return open_service(self.root)
        except (pa.ArrowException, OSError, ValueError, ImportError) as error:
            raise InputError(f"Cannot open {without_secrets(self.root)}: {error}. Check the URI.") from None

    @property
    def _fence(self) -> Fence | None:
        return self.fence or fence_around(self.root, self.path)

    def shown(self) -> str:
        """Format the location for a message. A path under the working directory is shown relative to it."""
        if self.is_local and Path(self.path).is_relative_to(Path.cwd()):
            return str(Path(self.path).relative_to(Path.cwd()))
        return str(self)

    def with_keys_of(self, other: "Location") -> "Location":
        """Add the keys of `other`, if both are in the same bucket.

        A run stores no keys, but the keys that open the run may also open its data.
        """
        return Location(other.root, self.path) if self.root == without_secrets(other.root) else self

    def require_answer(self) -> None:
        """Check that the storage answers. In an outage this raises OSError in seconds, while other methods wait."""
        look_up = functools.partial(self.filesystem.get_file_info, self.filesystem_path)
        if self.is_local:
            look_up()
        else:
            ask_once(look_up)

    def info(self) -> fs.FileInfo:
        """Look up the type, size and modification time."""
        return retry_outages(lambda: self.filesystem.get_file_info(self.filesystem_path))

    def exists(self) -> bool:
        """Check whether there is a file or a folder here."""
        return bool(self.info().type != fs.FileType.NotFound)

    def entries(self, recursive: bool = False) -> list[tuple["Location", fs.FileInfo]]:
        """List this folder with each entry's details, sorted by path. A missing folder gives an empty list."""
        prefix_length = len(self.filesystem_path.rstrip("/"))
        infos = retry_outages(lambda: self._service.entries(self.filesystem_path, recursive))
        sorted_infos = sorted(infos, key=lambda info: info.path)
        return [(self / info.path[prefix_length:].lstrip("/"), info) for info in sorted_infos]

    def children(self) -> list["Location"]:
        """List the files and folders directly in this folder, sorted by path."""
        return [location for location, _ in self.entries()]

    def open(self) -> pa.NativeFile:
        """Open the file for reading at any offset."""
        return retry_outages(lambda: self.filesystem.open_input_file(self.filesystem_path))

    def read(self) -> bytes:
        """Read the whole file into memory."""
        return retry_outages(lambda: self._service.download(self.filesystem_path))

    def make_folder(self) -> None:
        """Create this folder and its parents, if they are missing."""
        if self.is_local:  # object storage has no folders
            Path(self.path).mkdir(parents=True, exist_ok=True)

    def write(self, content: bytes | pa.Buffer, durable: bool = False) -> None:
        """Replace the file in one step, so that no reader sees part of it. With `durable`, it survives a power cut."""
        if not self.is_local:
            self._change(lambda path: self._service.upload(path, content))
            return
        with self._replacing_on_disk(durable) as file:
            file.write(content)

    @contextmanager
    def replacing(self) -> Iterator[IO[bytes]]:
        """Like `write`, for content that may not fit in memory. An error in the block leaves the file as it was.

        For object storage, the content waits in a temporary file on this machine.
        """
        if self.is_local:
            with self._replacing_on_disk(durable=True) as file:
                yield file
            return
        with tempfile.NamedTemporaryFile(prefix="raypipe-") as temporary:
            yield temporary
            temporary.flush()
            with pa.memory_map(temporary.name) as mapped:
                self.write(mapped.read_buffer())

    @contextmanager
    def _replacing_on_disk(self, durable: bool) -> Iterator[IO[bytes]]:
        self.parent.make_folder()
        partial = Path(self.path).with_name(PARTIAL_PREFIX + uuid.uuid4().hex)
        try:
            with partial.open("wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(self.path)
        except OSError as error:
            if error.errno is None:  # not the disk's own
                raise
            raise OSError(error.errno, error.strerror, self.shown()) from None
        finally:
            partial.unlink(missing_ok=True)

    def move_to(self, destination: "Location") -> None:
        """Move this file to another place on the same storage."""
        if self.is_local:
            self.filesystem.move(self.path, destination.path)
        else:  # Azure's flat storage cannot move a file, and other object stores also move by copy and delete
            destination.write(self.read())
            self.remove()

    def remove(self) -> None:
        """Remove the file, or the folder and everything in it. It is no error if there is nothing to remove."""
        with suppress(FileNotFoundError):
            kind = self.info().type
            if kind == fs.FileType.File:
                self._change(self.filesystem.delete_file)
            elif kind == fs.FileType.Directory:
                self._remove_folder()

    def _remove_folder(self) -> None:
        if self._service.can_remove_folders:
            self._change(self.filesystem.delete_dir)
            return
        for file, info in self.entries(recursive=True):
            if info.is_file:
                with suppress(FileNotFoundError):
                    file._change(self.filesystem.delete_file)

    def _change(self, action: Callable[[str], None]) -> None:
        """Apply `action` to the path. Each attempt asks the fence, since a lease is most often lost in an outage."""

        def attempt() -> None:
            fence = self._fence
            if fence:
                fence()
            action(self.filesystem_path)

        retry_outages(attempt)


def require_writable(folder: Location, setting: str) -> None:
    """Check that files can be written in the folder. The error tells the user to change `setting`."""
    probe = folder / f".probe-{uuid.uuid4().hex}"
    try:
        probe.require_answer()
        probe.write(b"probe")
        probe.remove()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder.shown()}: {error.strerror or error}. Make room there, or change {setting}."
        ) from None
