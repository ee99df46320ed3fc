"""What download-artifact does with one id or none. act copies each action alone, so it shares nothing."""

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
    names = [it["name"] for it in listed if inputs["artifact-ids"] in ("", it["databaseId"])]
    assert names or not inputs["artifact-ids"], "no artifact has that id"
    for name in names:
        content = urlopen(call("GetSignedArtifactURL", name=name)["signedUrl"]).read()
        folder = inputs["path"] if len(names) == 1 else f"{inputs['path']}/{name}"
        zipfile.ZipFile(io.BytesIO(content)).extractall(folder)


main(json.loads(os.environ["WITH"]))
