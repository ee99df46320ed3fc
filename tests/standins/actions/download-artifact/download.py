"""What actions/download-artifact does with one id. act copies each action alone, so it shares no code."""

import base64
import io
import json
import os
import zipfile
from urllib.parse import urljoin
from urllib.request import Request, urlopen

SERVICE = "/twirp/github.actions.results.api.v1.ArtifactService/"


def call(method, **fields):
    token = os.environ["ACTIONS_RUNTIME_TOKEN"]
    scopes = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["scp"]
    _, run, job = next(it for it in scopes.split() if it.startswith("Actions.Results:")).split(":")
    body = json.dumps({"workflow_run_backend_id": run, "workflow_job_run_backend_id": job, **fields})
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    url = urljoin(os.environ["ACTIONS_RESULTS_URL"], SERVICE + method)
    return json.load(urlopen(Request(url, body.encode(), headers)))


def main(inputs):
    listed = call("ListArtifacts")["artifacts"]
    [name] = (it["name"] for it in listed if it["databaseId"] == inputs["artifact-ids"])
    content = urlopen(call("GetSignedArtifactURL", name=name)["signedUrl"]).read()
    zipfile.ZipFile(io.BytesIO(content)).extractall(inputs["path"])


main(json.loads(os.environ["WITH"]))
