"""Azure Blob Storage and Data Lake Storage Gen2."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import pyarrow as pa
from typing_extensions import override

from raypipe.storage.services.base import Service

if TYPE_CHECKING:
    from azure.storage.blob import BlobClient, BlobServiceClient

# The options that pyarrow takes from a URI. Any others make up a SAS token.
_PYARROW_OPTIONS = (
    *("blob_storage_authority", "dfs_storage_authority", "enable_tls", "background_writes"),
    *("credential_kind", "tenant_id", "client_id", "client_secret"),
)


class AzureBlob(Service):
    """Reads and writes whole files through Azure's own library, in which each is one step.

    pyarrow empties a blob when it opens it for writing. It cannot rename a blob on flat storage, and a copy may also
    begin by emptying its destination.
    """

    can_remove_folders = False  # that fails on Azurite with a SAS token, so empty folders are left

    def __init__(self, root: str) -> None:
        super().__init__(root)
        self._query = root.partition("?")[2]

    @override
    def download(self, path: str) -> bytes:
        with _as_os_errors(path):
            return self._blob(path).download_blob(decompress=False).readall()

    @override
    def upload(self, path: str, content: bytes | pa.Buffer) -> None:
        with _as_os_errors(path):
            self._blob(path).upload_blob(bytes(content), overwrite=True)

    def _blob(self, path: str) -> "BlobClient":
        container, _, name = path.partition("/")
        return self._client.get_blob_client(container, name)

    @cached_property
    def _client(self) -> "BlobServiceClient":
        from azure.storage.blob import BlobServiceClient

        _, (settings,) = self.filesystem.__reduce__()  # the only way to ask pyarrow how it read the URI
        account, authority = settings["account_name"], settings["blob_storage_authority"]
        address = account + authority if authority.startswith(".") else f"{authority}/{account}"
        return BlobServiceClient(
            f"{settings['blob_storage_scheme']}://{address}",
            credential_for(self._query),
            retry_total=3,  # as pyarrow's client does; `retry_outages` does the waiting
            initial_backoff=0.5,
            increment_base=1,
            random_jitter_range=0.5,
        )


def credential_for(query: str) -> Any:
    """Return the credential that pyarrow takes from these options of a URI, in the form that Azure's library needs."""
    pairs = [option.partition("=") for option in query.split("&") if option]
    sas_token = "&".join("".join(pair) for pair in pairs if pair[0] not in _PYARROW_OPTIONS)
    if sas_token:
        return sas_token
    options = {name: unquote(value) for name, _, value in pairs}
    kind = options.get("credential_kind", "default")
    if kind == "anonymous":
        return None

    from azure import identity

    if "client_secret" in options:
        return identity.ClientSecretCredential(options["tenant_id"], options["client_id"], options["client_secret"])
    if "client_id" in options:
        return identity.ManagedIdentityCredential(client_id=options["client_id"])
    by_kind = {
        "default": identity.DefaultAzureCredential,
        "cli": identity.AzureCliCredential,
        "environment": identity.EnvironmentCredential,
        "workload_identity": identity.WorkloadIdentityCredential,
    }
    return by_kind[kind]()


@contextmanager
def _as_os_errors(path: str) -> Iterator[None]:
    """Raise the library's errors as pyarrow would, in words from which `is_outage` can tell an outage."""
    from azure.core import exceptions

    try:
        yield
    except exceptions.ResourceNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "No such file or container", path) from None
    except (exceptions.ServiceRequestError, exceptions.ServiceResponseError, exceptions.IncompleteReadError) as error:
        raise OSError(f"No answer from Azure for {path}: {error}") from None
    except exceptions.AzureError as error:
        status, reason = getattr(error, "status_code", None), str(error).partition("\n")[0]
        raise OSError(f"Azure refused {path}{f' with HTTP status {status}' if status else ''}: {reason}") from None
