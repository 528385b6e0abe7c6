"""S3 as a long job needs it: outages are waited out, and each refusal has its true cause."""

import asyncio
import bisect
import errno
import math
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from botocore import exceptions as boto
from fsspec.asyn import sync
from s3fs import S3FileSystem

from dsense.errors import DsenseError, UnreachableError

PATIENCE_SECONDS = 30.0  # less than a lease, so that a job which waits keeps its folder
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.1, 2.0
_PASSING_ERRORS = (boto.ConnectionError, boto.HTTPClientError, TimeoutError)
_PASSING_STATUSES = (408, 409, 429, 500, 502, 503, 504)
_BAD_CREDENTIALS = (
    "ExpiredToken",
    "InvalidAccessKeyId",
    "InvalidToken",
    "RequestTimeTooSkewed",
    "SignatureDoesNotMatch",
)


class S3(S3FileSystem):
    """Every request of s3fs goes through `_call_s3`.

    botocore's retries are counted, not timed, and their waits are random and differ by version.
    No setting makes them outlast a given outage and still end before a lease does.
    """

    gave_up_at = -math.inf
    """For a while after this time, nothing is retried, so that a stopped job ends promptly."""

    def __init__(self, config_kwargs: dict[str, Any] | None = None, **options: Any) -> None:
        once = {"retries": {"total_max_attempts": 1}}
        super().__init__(config_kwargs=once | (config_kwargs or {}), **options)

    def page_from(self, folder: str, names: Sequence[str]) -> tuple[dict[str, Any], int]:
        """One page of the files in a folder, by name, which starts at the first of the sorted
        `names`. Also returns how many of them it reaches."""
        files, _, is_last = next(self._pages(folder, names[0][:-1], Delimiter="/"))
        return files, len(names) if is_last else bisect.bisect(names, max(files, default=""))

    def files_below(self, folder: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """By their paths from `folder`. Unlike `find`, it holds only one page of them at a time."""
        return (each for files, *_ in self._pages(folder) for each in files.items())

    def names_in(self, folder: str) -> Iterator[str]:
        """Of its files and folders, one page at a time."""
        for files, folders, _ in self._pages(folder, Delimiter="/"):
            yield from filter(None, [*files, *folders])

    def _pages(
        self, folder: str, after: str = "", **request: str
    ) -> Iterator[tuple[dict[str, Any], list[str], bool]]:
        """The files and folders of each, named from `folder`, and whether it is the last."""
        bucket, _, prefix = f"{folder.rstrip('/')}/".partition("/")
        request |= {"Bucket": bucket, "Prefix": prefix, **self.req_kw}
        request |= {"StartAfter": prefix + after} if after else {}
        while True:
            page = sync(self.loop, self._call_s3, "list_objects_v2", **request)
            files = {
                x["Key"].removeprefix(prefix): x | {"type": "file", "size": x["Size"]}
                for x in page.get("Contents", ())
            }
            folders = [
                x["Prefix"].removeprefix(prefix)[:-1] for x in page.get("CommonPrefixes", ())
            ]
            yield files, folders, not page.get("IsTruncated")
            if not page.get("IsTruncated"):
                return
            request["ContinuationToken"] = page["NextContinuationToken"]

    async def _cat_file(self, path: str, *args: Any, **options: Any) -> bytes:
        """In one request, because s3fs does not retry the parts of a parallel download."""
        return await super()._cat_file(path, *args, **options | {"max_concurrency": 1})

    async def _call_s3(self, method: str, *defaults: Any, **request: Any) -> Any:
        bucket, key = request.get("Bucket"), request.get("Key", request.get("Prefix", ""))
        url = f"s3://{bucket}/{key}"
        try:
            return await self._patiently(method, *defaults, **request)
        except boto.NoCredentialsError:
            raise _bad_credentials(bucket, "none were found") from None
        except OSError as error:
            status, code = _answer(error)
            if code in _BAD_CREDENTIALS:
                raise _bad_credentials(bucket, code) from None
            if code == "NoSuchBucket":
                raise DsenseError(
                    f"s3://{bucket}: cannot be reached, as there is no such bucket. Check its name."
                ) from None
            if status == 412 and "IfNoneMatch" in request:
                raise FileExistsError(errno.EEXIST, "File exists", url) from None
            # A HEAD's answer has no text. And to a user who may list only a part of a bucket,
            # S3 says "forbidden" of a missing key too. A listing tells these cases apart.
            if (method, status) in (
                ("head_object", 400),
                ("head_object", 403),
                ("get_object", 403),
            ):
                with suppress(PermissionError):
                    if not (entry := await self._listed(bucket, key)):
                        raise FileNotFoundError(errno.ENOENT, "No such file", url) from None
                    if method == "head_object":
                        return entry | {"ContentLength": entry["Size"]}
                    # It may have been written since it was refused.
                    return await self._patiently(method, *defaults, **request)
            if status == 403:
                raise PermissionError(errno.EACCES, "Permission denied", url) from None
            raise

    async def _listed(self, bucket: str | None, key: str) -> dict[str, Any] | None:
        request = {"Bucket": bucket, "MaxKeys": 1, **self.req_kw}
        try:
            page = await self._call_s3("list_objects_v2", Prefix=key, **request)
        except PermissionError:  # the key may be the very folder that the user is limited to
            page = await self._call_s3("list_objects_v2", Prefix=f"{key}/", **request)
        return next((each for each in page.get("Contents", ()) if each["Key"] == key), None)

    async def _patiently(self, method: str, *defaults: Any, **request: Any) -> Any:
        started, wait_seconds = time.monotonic(), _FIRST_WAIT_SECONDS
        while True:
            try:
                return await super()._call_s3(method, *defaults, **request)
            except (OSError, boto.BotoCoreError) as error:
                status, _ = _answer(error)
                if not (isinstance(error, _PASSING_ERRORS) or status in _PASSING_STATUSES):
                    raise
                cause = f"HTTP status {status}" if status else " ".join(str(error).split())
            if (now := time.monotonic()) - started > PATIENCE_SECONDS:
                S3.gave_up_at = now
            if now - S3.gave_up_at < PATIENCE_SECONDS:
                raise UnreachableError(
                    f"s3://{request.get('Bucket')}: cannot be reached ({cause}). "
                    f"Once it answers, run the same command to resume."
                )
            await asyncio.sleep(wait_seconds * random.uniform(0.5, 1))  # so that workers spread out
            wait_seconds = min(2 * wait_seconds, _LONGEST_WAIT_SECONDS)


def _answer(error: Exception) -> tuple[int | None, str | None]:
    """The HTTP status and S3's error code, from the error that s3fs translated."""
    if not isinstance(cause := error.__cause__, boto.ClientError):
        return None, None
    status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status, cause.response.get("Error", {}).get("Code")


def _bad_credentials(bucket: str | None, cause: str) -> UnreachableError:
    return UnreachableError(
        f"s3://{bucket}: refused the credentials ({cause}). Put valid ones in the environment, "
        f"on the workers too, and run the same command to resume."
    )
