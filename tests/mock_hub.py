"""A loopback server with enough of the Hub's HTTP API for the real client to upload and download."""

import base64
import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CHUNK_BYTES = 1 << 16


class MockHub(ThreadingHTTPServer):
    """The server, with its repositories in memory."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        # A request gets no response if its "METHOD /path" matches this pattern. The default matches nothing.
        self.stall_pattern = "(?!)"
        self.chunk_delay_seconds = 0.0  # applies to responses of more than one chunk
        self.is_closing = threading.Event()

    def add_repo(self, repo_id, private):
        """Return the repository `repo_id`, creating it if it does not exist."""
        return self.repos.setdefault(repo_id, {"private": private, "files": {}, "commits": 0, "branches": {}})


class HubRequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def parse_request(self):
        """Block a request that matches the stall pattern until the server closes."""
        is_valid = super().parse_request()
        if is_valid and re.search(self.server.stall_pattern, f"{self.command} {self.path}"):
            self.server.is_closing.wait()
            return False
        return is_valid

    def send_body(self, body, status=200, **headers):
        """Send `body` as bytes or JSON. Underscores in header names become hyphens."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(data)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        for start in range(0, len(data), CHUNK_BYTES):
            self.wfile.write(data[start : start + CHUNK_BYTES])
            if len(data) > CHUNK_BYTES:
                time.sleep(self.server.chunk_delay_seconds)

    def do_POST(self):
        body, hub = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if self.path == "/api/validate-yaml":
            return self.send_body({})
        if self.path == "/api/repos/create":
            payload = json.loads(body)
            repo_id = f"{payload.get('organization') or 'me'}/{payload['name']}"
            status = 409 if repo_id in hub.repos else 200
            hub.add_repo(repo_id, payload.get("visibility") == "private")
            return self.send_body({"url": f"{hub.url}/{repo_id}"}, status)
        repo_id, action, branch = re.match(r"/api/models/([^/]+/[^/]+)/(\w+)/([^/?]+)", self.path).groups()
        repo = hub.repos[repo_id]
        if action == "branch":
            repo["branches"].setdefault(branch, dict(repo["files"]))
            return self.send_body({})
        if action == "preupload":
            payload = json.loads(body)
            ignored_paths = payload.get("gitIgnore", "").split()
            paths = [file["path"] for file in payload["files"]]
            entries = [{"path": path, "uploadMode": "regular", "shouldIgnore": path in ignored_paths} for path in paths]
            return self.send_body({"files": entries})
        files = repo["files"] if branch == "main" else repo["branches"][branch]
        repo["commits"] += 1
        for operation in map(json.loads, body.splitlines()):
            if operation["key"] == "file":
                files[operation["value"]["path"]] = base64.b64decode(operation["value"]["content"])
            elif operation["key"] == "deletedFile":
                del files[operation["value"]["path"]]
        commit_hash = f"{repo['commits']:040x}"
        return self.send_body({"commitUrl": f"{hub.url}/{repo_id}/commit/{commit_hash}", "commitOid": commit_hash})

    def do_GET(self):
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?", self.path.split("?")[0])
        if not match or match[1] not in self.server.repos:
            return self.send_body({}, 404, X_Error_Code="RepoNotFound")
        repo_id, action, branch, path = match.groups()
        repo = self.server.repos[repo_id]
        files, commit_hash = repo["branches"].get(branch, repo["files"]), f"{repo['commits']:040x}"
        if action in (None, "revision"):
            siblings = [{"rfilename": name, "size": len(data)} for name, data in files.items()]
            return self.send_body({"id": repo_id, "sha": commit_hash, "private": repo["private"], "siblings": siblings})
        if action == "tree" and not path:
            entries = [
                {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for name, data in files.items()
            ]
            return self.send_body(entries)
        if repo.get("gated"):
            return self.send_body({}, 403, X_Error_Code="GatedRepo")
        if path not in files:
            return self.send_body({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit_hash)
        return self.send_body(files[path], ETag=hashlib.sha1(files[path]).hexdigest(), X_Repo_Commit=commit_hash)

    def do_DELETE(self):
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        del self.server.repos[f"{payload['organization']}/{payload['name']}"]
        return self.send_body({})

    do_HEAD = do_GET  # noqa: N815
