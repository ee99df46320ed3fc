"""Uploads an artifact to the artifact service of GitHub Actions."""

import base64
import hashlib
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import urljoin

import msgspec
import requests

from servo_heartbeat.config.environment import Runner
from servo_heartbeat.github.transport import run_with_timeout
from servo_heartbeat.state.artifact import ArtifactError, pack
from servo_heartbeat.system import clock

log = logging.getLogger(__name__)

_SERVICE_PATH = "/twirp/github.actions.results.api.v1.ArtifactService/"
_PROTOCOL_VERSION = 4  # The newest version that act supports.
_BLOCK_BYTES = 8 * 1024 * 1024
_TIMEOUT_SECONDS = 30.0  # how long one request may go without an answer
_MAX_UPLOAD_SECONDS = 120  # in total; less than the time that a beat reserves for saving
# As in GitHub's own toolkit: five tries, after waits that start at 3 seconds and grow by half.
_RETRY_WAITS = tuple(3 * 1.5**retry for retry in range(4))
_TRANSIENT_STATUSES = (429, 500, 502, 503, 504)


class ArtifactNameTaken(ArtifactError):
    """This run already has an artifact of that name."""


def upload_artifact(runner: Runner, name: str, files: Mapping[str, bytes], retention_days: int) -> int:
    """Upload the files as an artifact of this run, and return its id. Raise ArtifactError on failure."""
    try:
        return run_with_timeout(
            _MAX_UPLOAD_SECONDS, lambda: _upload(runner, name, pack(files), retention_days)
        )
    except TimeoutError:
        raise ArtifactError(f"the upload took over {_MAX_UPLOAD_SECONDS} seconds") from None


def _upload(runner: Runner, name: str, archive: bytes, retention_days: int) -> int:
    with requests.Session() as session:
        service = _ArtifactService(session, runner)
        service.store(service.create(name, retention_days), archive)
        return service.finalize(name, archive)


def _normalize_field(field: str) -> str:
    """Return one spelling for a field name, because GitHub answers in snake_case and act in camelCase."""
    return field.replace("_", "").lower()


class _Reply(msgspec.Struct, rename=_normalize_field):
    ok: bool


class _Created(_Reply):
    signed_upload_url: str


class _Finalized(_Reply):
    artifact_id: int


class _ErrorReply(msgspec.Struct):
    msg: str


class _TokenPayload(msgspec.Struct):
    scp: str


_ReplyType = TypeVar("_ReplyType", bound=_Reply)


class _ArtifactService:
    """A client for the job's artifact service, and for the blob store that it signs URLs for."""

    def __init__(self, session: requests.Session, runner: Runner) -> None:
        if not runner.results_url or not runner.runtime_token:
            hint = ": start act with --artifact-server-path" if runner.under_act else ""
            raise ArtifactError(f"this runner has no artifact server{hint}")
        self._session = session
        self._url = runner.results_url
        self._headers = {"Authorization": f"Bearer {runner.runtime_token}"}
        self._job_ids = _read_job_ids(runner.runtime_token)

    def create(self, name: str, retention_days: int) -> str:
        """Create an empty artifact, and return the signed URL for its content."""
        expiry = clock.now() + timedelta(days=retention_days)
        fields = {"version": _PROTOCOL_VERSION, "expires_at": f"{expiry:%Y-%m-%dT%H:%M:%SZ}"}
        return self._call("CreateArtifact", name, fields, _Created).signed_upload_url

    def store(self, signed_url: str, archive: bytes) -> None:
        """Upload the archive in blocks, because act accepts a single blob but does not store it."""
        block_list = ""
        for start in range(0, len(archive), _BLOCK_BYTES):
            block_id = base64.b64encode(b"%012d" % start).decode()
            block = archive[start : start + _BLOCK_BYTES]
            response = self._send(
                "PUT", signed_url, params={"comp": "block", "blockid": block_id}, data=block
            )
            _raise_for_status(response)
            block_list += f"<Latest>{block_id}</Latest>"
        document = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{block_list}</BlockList>'.encode()
        headers = {"Content-Type": "application/xml", "x-ms-blob-content-type": "application/zip"}
        response = self._send("PUT", signed_url, params={"comp": "blocklist"}, headers=headers, data=document)
        _raise_for_status(response)

    def finalize(self, name: str, archive: bytes) -> int:
        """Complete the artifact, and return its id."""
        fields = {"size": str(len(archive)), "hash": f"sha256:{hashlib.sha256(archive).hexdigest()}"}
        return self._call("FinalizeArtifact", name, fields, _Finalized).artifact_id

    def _call(
        self, method: str, name: str, fields: Mapping[str, object], reply_type: type[_ReplyType]
    ) -> _ReplyType:
        response = self._send(
            "POST",
            urljoin(self._url, _SERVICE_PATH + method),
            headers={**self._headers, "Content-Type": "application/json"},
            data=msgspec.json.encode({**self._job_ids, "name": name, **fields}),
        )
        if response.status_code == HTTPStatus.CONFLICT:
            raise ArtifactNameTaken(f"this run already has an artifact named {name}")
        _raise_for_status(response)
        try:
            document = msgspec.json.decode(response.content, type=dict[str, object])
            # Not strict, since 64-bit numbers come as strings.
            reply = msgspec.convert(
                {_normalize_field(key): document[key] for key in document}, reply_type, strict=False
            )
        except msgspec.DecodeError as error:
            raise ArtifactError(f"the artifact server's answer to {method} cannot be read") from error
        if not reply.ok:
            raise ArtifactError(f"the artifact server declined {method}")
        return reply

    def _send(
        self,
        http_method: str,
        url: str,
        *,
        data: bytes,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> requests.Response:
        send = partial(
            self._session.request, http_method, url, params, data, headers, timeout=_TIMEOUT_SECONDS
        )
        for seconds in _RETRY_WAITS:
            with suppress(requests.RequestException):
                if (response := send()).status_code not in _TRANSIENT_STATUSES:
                    return response
            log.info("The artifact server failed. Trying again in %.1f s", seconds)
            time.sleep(seconds)
        try:
            return send()
        except requests.RequestException as error:
            # The error's own text quotes the signed address.
            raise ArtifactError(f"the artifact server did not answer ({type(error).__name__})") from None


def _read_job_ids(token: str) -> dict[str, str]:
    """Return the ids of the run and the job, from the scopes of the runtime token."""
    try:
        _, payload, _ = token.split(".")
        token_payload = msgspec.json.decode(base64.urlsafe_b64decode(payload + "=="), type=_TokenPayload)
        [scope] = [scope for scope in token_payload.scp.split() if scope.startswith("Actions.Results:")]
        _, run, job = scope.split(":")
    except (ValueError, msgspec.DecodeError):
        raise ArtifactError("the runner's token gives no access to artifacts") from None
    return {"workflow_run_backend_id": run, "workflow_job_run_backend_id": job}


def _raise_for_status(response: requests.Response) -> None:
    if response.ok:
        return
    try:
        cause = msgspec.json.decode(response.content, type=_ErrorReply).msg
    except msgspec.DecodeError:
        cause = response.reason
    if "insufficient usage" in cause:
        raise ArtifactError("the account's artifact storage is full: delete artifacts or raise its quota")
    raise ArtifactError(f"the artifact server answered {response.status_code}: {cause[:200]}")
