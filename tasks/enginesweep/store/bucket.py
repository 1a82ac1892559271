"""An S3 bucket: how to reach it, and what its errors mean."""

import logging
import os
import re
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from obstore import exceptions
from obstore.store import S3Store

from enginesweep.core.errors import BadInput, Unavailable
from enginesweep.host.secrets import redact

log = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_PAUSE_S = 2.0
_REFUSALS = {
    "NoSuchBucket": "Create the bucket, or correct ENGINESWEEP_STORE.",
    "403 Forbidden|401 Unauthorized": "Check the AWS_* keys, and that they may list, read, write "
    "and delete there.",
    "redirect|AuthorizationHeaderMalformed": "Set AWS_REGION to the bucket's region.",
    "501 Not Implemented": "The store needs a server with conditional writes (If-None-Match).",
}


def connect(url: str) -> S3Store:
    """Connects by the usual `AWS_*` variables, or else by what boto3 finds, such as a profile."""
    env = os.environ
    options: dict[str, Any] = {}
    endpoint = env.get("AWS_ENDPOINT_URL_S3") or env.get("AWS_ENDPOINT_URL") or ""
    if endpoint:
        options["endpoint"] = endpoint
    if not env.get("AWS_ACCESS_KEY_ID"):
        # Only now, because importing boto3 would double what a small task costs.
        from botocore.exceptions import BotoCoreError
        from obstore.auth.boto3 import Boto3CredentialProvider

        try:
            options["credential_provider"] = Boto3CredentialProvider()
        except (ValueError, BotoCoreError):
            raise BadInput(
                f"The store is {url}, but no AWS credentials were found. Set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give this machine a role."
            ) from None
    return S3Store.from_url(
        url,
        client_options={"allow_http": endpoint.startswith("http://"), "timeout": "120s"},
        # Short, so that `patiently` can say what it is waiting for.
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
        **options,
    )


def cause_of(error: Exception) -> str:
    """Returns obstore's message, without the dump that follows it."""
    return redact(str(error).partition("\n\nDebug source")[0])


def patiently(url: str, wait_s: float, request: Callable[[], T]) -> tuple[T, bool]:
    """Returns the answer, and whether it sat out an outage: the caller may hold hours of work."""
    deadline, warned = time.monotonic() + wait_s, False
    while True:
        try:
            return request(), warned
        except exceptions.AlreadyExistsError:
            raise
        except (exceptions.BaseError, OSError) as error:
            why = cause_of(error)
            for symptom, remedy in _REFUSALS.items():
                if re.search(symptom, why):
                    raise BadInput(f"The store at {url} refuses us. {remedy}\n{why}") from None
            if isinstance(error, OSError):
                raise
            if time.monotonic() > deadline:
                raise Unavailable(f"The store at {url} does not answer: {why}") from None
        if not warned:
            log.warning("The store at %s does not answer. Waiting up to %g s.", url, wait_s)
            warned = True
        time.sleep(_RETRY_PAUSE_S)
