"""The subset of the Hugging Face Hub API that its client needs to upload and download a model."""

import base64
import hashlib
import json
import socketserver
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlsplit


class FakeHub(socketserver.ThreadingTCPServer):
    """A loopback server with one repository, which keeps every commit."""

    daemon_threads = True
    repository = "org/name"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.commits, self.branches, self.downloads = {}, {}, []
        self.unavailable_files = set()  # requests for these fail with status 403

    def commit(self, files, branch="main"):
        sha = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[sha], self.branches[branch] = files, sha
        return sha


def _compute_blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class _RequestHandler(BaseHTTPRequestHandler):
    def route_request(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path == "/api/validate-yaml":
            return self.send_content({})
        _, repository_path, rest = path.partition(f"/{hub.repository}")
        if not repository_path:
            return self.send_content({}, 404, {"X-Error-Code": "RepoNotFound"})
        _, action, revision, name = [*(rest or "/revision/main").split("/", 3), ""][:4]
        if action == "preupload":
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            return self.send_content(
                {"files": [file | modes for file in json.loads(body)["files"]]}
            )
        if action == "commit":
            lines = [json.loads(line) for line in body.splitlines()]
            files = [line["value"] for line in lines if line["key"] == "file"]
            sha = hub.commit({f["path"]: base64.b64decode(f["content"]) for f in files}, revision)
            return self.send_content(
                {"commitOid": sha, "commitUrl": f"{hub.url}{repository_path}/commit/{sha}"}
            )

        sha = hub.branches.get(revision, revision)
        if (files := hub.commits.get(sha)) is None:
            return self.send_content({}, 404, {"X-Error-Code": "RevisionNotFound"})
        if action == "revision":
            siblings = [{"rfilename": name} for name in files]
            return self.send_content({"id": hub.repository, "sha": sha, "siblings": siblings})
        if action == "tree":
            return self.send_content(
                [
                    {
                        "type": "file",
                        "path": name,
                        "size": len(content),
                        "oid": _compute_blob_id(content),
                    }
                    for name, content in files.items()
                ]
            )
        if name in hub.unavailable_files:
            return self.send_content({}, 403)
        if self.command == "GET":
            hub.downloads.append(name)
        return self.send_content(
            files[name], 200, {"X-Repo-Commit": sha, "ETag": f'"{_compute_blob_id(files[name])}"'}
        )

    do_GET = do_HEAD = do_POST = route_request

    def send_content(self, content, status=200, headers=()):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in dict(headers, **{"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass
