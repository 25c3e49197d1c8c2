"""Tells `deltalake`, which has storage clients of its own, how to reach a location."""

from urllib.parse import parse_qsl, unquote, urlsplit

from raypipe.errors import InputError
from raypipe.storage.location import Location

_S3_OPTIONS = ("endpoint_override", "scheme", "region", "allow_bucket_creation")


def delta_arguments(location: Location) -> tuple[str, dict[str, str]]:
    """Return the table's URI and its `storage_options`. Credentials that the URI lacks come from the environment."""
    if location.is_local:
        return location.path, {}
    root = urlsplit(location.root)
    query = dict(parse_qsl(root.query))
    for name in query:
        if root.scheme != "s3" or name not in _S3_OPTIONS:
            raise InputError(
                f"A Delta table cannot be written with the option {name!r} in its URI. Remove it, and configure "
                "deltalake through environment variables, such as AZURE_STORAGE_SAS_TOKEN."
            )
    options: dict[str, str] = {}
    if root.scheme == "s3":
        if root.username:
            options |= {
                "aws_access_key_id": unquote(root.username),
                "aws_secret_access_key": unquote(root.password or ""),
            }
        if "region" in query:
            options["aws_region"] = query["region"]
        if "endpoint_override" in query:
            scheme, endpoint = query.get("scheme", "https"), query["endpoint_override"]
            options["aws_endpoint_url"] = endpoint if "://" in endpoint else f"{scheme}://{endpoint}"
            options["aws_allow_http"] = str(options["aws_endpoint_url"].startswith("http:")).lower()
    return str(location).replace("gcs://", "gs://", 1), options
