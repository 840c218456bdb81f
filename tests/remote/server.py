#!/usr/bin/env python3
"""Serves a folder on loopback as the Hub, S3 and a web server would, with faults on demand.

    hf://test/model    with HF_ENDPOINT=URL; weights redirect to a CDN on 127.0.0.2
    s3://bucket/model  with AWS_ENDPOINT_URL=URL, or the bucket in the host name
    URL/sts, URL/agent keys for a web identity, and for a container
    URL/web/PATH       plain files
    URL/moved/PATH     the same, through the CDN

It is a proxy too, that forwards nothing: it refuses each tunnel, and answers plain HTTP itself.

It writes URL to STATE/url. STATE/log gets a line for each request ("ROUTE METHOD PATH RANGE
CREDENTIALS") and for each piece of a file ("sent COUNT"). A test may put there:

    fault     "KIND [TIMES]", which the next request takes; grep for strikes() to see the kinds
    token     the token or access key that is demanded; the secret key is always SECRET
    lifetime  seconds for which the keys that it issues last
    canned    bytes to send in place of every listing
    redirect  where to send every request
    cdn       where the CDN is said to be
"""

import argparse
import functools
import hashlib
import hmac
import json
import os
import re
import ssl
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

PIECE = 1 << 20
REGION = "eu-west-1"
SECRET = "s"


@functools.cache
def hub_row(path, name, size, _modified, git_hash, xet_only):
    """Small text is kept in git. The rest is in LFS or Xet, and its oid is that of the pointer."""
    row = {"type": "file", "path": name, "size": size}
    if path.suffix in (".json", ".md", ".txt", ".sig"):
        blob = b"blob %d\0" % size + path.read_bytes()
        return row | {"oid": hashlib.new(git_hash, blob).hexdigest()}
    row["oid"] = hashlib.new(git_hash, b"pointer").hexdigest()
    row["xetHash"] = hashlib.blake2s(name.encode()).hexdigest()
    if xet_only:
        return row
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(PIECE):
            digest.update(piece)
    lfs = {"oid": digest.hexdigest(), "size": size, "pointerSize": 130}
    return row | {"lfs": lfs}


def etag(path):
    status = path.stat()
    return f'"{status.st_size:x}-{status.st_mtime_ns:x}"'


class Site:
    """What the handlers share."""

    def __init__(self, options):
        self.options = options
        self.lock = threading.Lock()
        self.fault, self.left = "", 0
        self.waiting = 0
        self.generation = 0  # of signed URLs
        self.rows = {}
        self.issued = {}  # when each access key expires
        self.commit = self.url = self.cdn = ""
        self.log = os.open(options.state / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def note(self, *words):
        os.write(self.log, " ".join(str(word or "-") for word in words).encode() + b"\n")

    def wait(self):
        """STATE/alone gets a byte for each request that comes while no other is waiting."""
        with self.lock:
            if self.options.latency and not self.waiting:
                with (self.options.state / "alone").open("a") as alone:
                    alone.write(".")
            self.waiting += 1
        time.sleep(self.options.latency / 1000)
        with self.lock:
            self.waiting -= 1

    def setting(self, name):
        with suppress(FileNotFoundError):
            return (self.options.state / name).read_bytes()
        return b""

    def read_fault(self):
        with self.lock:
            if order := self.setting("fault").decode().split():
                (self.options.state / "fault").unlink()
                self.fault, self.left = order[0], float(order[1] if order[1:] else "inf")

    def strikes(self, kind):
        with self.lock:
            due = self.fault == kind and self.left > 0
            self.left -= due
            return due

    def files(self):
        folder = self.options.folder
        return {str(p.relative_to(folder)): p for p in sorted(folder.rglob("*")) if p.is_file()}

    def make_commit(self):
        git_hash = "sha256" if self.strikes("git-sha256") else "sha1"
        habits = git_hash, self.strikes("xet-only")
        self.rows = {
            name: hub_row(path, name, path.stat().st_size, path.stat().st_mtime_ns, *habits)
            for name, path in self.files().items()
        }
        self.commit = hashlib.new(git_hash, json.dumps(self.rows).encode()).hexdigest()

    def issue_keys(self):
        with self.lock:
            key = f"ISSUED{len(self.issued)}"
            self.issued[key] = int(time.time()) + int(self.setting("lifetime") or 3600)
        expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.issued[key]))
        return {"AccessKeyId": key, "SecretAccessKey": SECRET, "Expiration": expiry}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    site: Site

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def begin(self, status, length, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": length} | headers).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()

    def reply(self, status, body=b"", **headers):
        self.begin(status, len(body), {k.replace("_", "-"): v for k, v in headers.items()})
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        self.site.read_fault()
        self.key = self.site.setting("token").decode().strip()
        secrets = [self.headers[name] for name in ("Authorization", "x-amz-security-token")]
        in_host = "/bucket" if self.headers["Host"].startswith("bucket.") else ""
        for pattern, serve in ROUTES.items():
            if found := re.fullmatch(pattern, in_host + url.path):
                self.site.note(
                    serve.__name__, self.command, self.path, self.headers["Range"], *secrets
                )
                self.site.wait()
                if self.site.strikes("busy"):
                    return self.reply(503)
                if self.site.strikes("hang-up"):
                    self.close_connection = True
                    return None
                if target := self.site.setting("redirect").decode().strip():
                    return self.reply(302, Location=target)
                return serve(self, *(unquote(part or "") for part in found.groups()))
        return self.reply(404)

    do_HEAD = do_POST = do_GET

    def do_CONNECT(self):
        self.site.note("tunnel", self.path)
        self.send_response(403, "Blocked by policy")
        self.end_headers()
        self.close_connection = True

    # ---- Files ----

    def wanted_range(self, size):
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if not asked or self.site.strikes("no-range"):
            return None
        first, end = int(asked[1]), min(int(asked[2] or size) + 1, size)
        if self.site.strikes("short-range"):
            end = (first + end + 1) // 2
        return first + self.site.strikes("late-range"), end

    def send_file(self, name, more=None):
        site, path = self.site, self.site.options.folder / name
        if ".." in Path(name).parts or not path.is_file():
            return self.reply(404)
        size = path.stat().st_size
        headers = {"ETag": etag(path), "Accept-Ranges": "bytes"} | (more or {})
        headers["Last-Modified"] = formatdate(path.stat().st_mtime, usegmt=True)
        if self.headers["If-Match"] not in (None, headers["ETag"]) and not site.strikes("lax"):
            return self.reply(412)
        if site.strikes("no-etag"):
            headers["ETag"] = None
        if site.strikes("no-version"):
            headers["ETag"] = headers["Last-Modified"] = None
        first, end = (part := self.wanted_range(size)) or (0, size)
        if part and first >= size:
            return self.reply(416, Content_Range=f"bytes */{size}")
        if part and not site.strikes("bare-206"):
            headers["Content-Range"] = f"bytes {first}-{end - 1}/{size}"
        status = 206 if part and not site.strikes("range-in-200") else 200
        self.begin(status, end - first, headers)
        if self.command == "GET":
            self.send_body(path, first, end, flip=end == size > PIECE and site.strikes("flip"))
        return None

    def send_body(self, path, first, end, flip):
        stalls, rate = self.site.strikes("stall"), self.site.options.rate * 1e6
        if stalls or (end - first > 1 and self.site.strikes("cut")):
            end, self.close_connection = (first + end) // 2, True
        start = time.monotonic()
        with path.open("rb") as file:
            for at in range(first, end, PIECE):
                count = min(PIECE, end - at)
                if rate:
                    time.sleep(max(0, start + (at + count - first) / rate - time.monotonic()))
                self.site.note("sent", count)
                if flip and at + count == end:
                    piece = os.pread(file.fileno(), count, at)
                    self.wfile.write(piece[:-1] + bytes([piece[-1] ^ 1]))
                else:
                    self.connection.sendfile(file, at, count)
        if stalls:
            self.rfile.read()

    def web(self, name):
        if name:
            return self.send_file(name)
        links = "".join(f'<a href="{quote(file)}">{file}</a>' for file in self.site.files())
        return self.reply(200, links.encode(), Content_Type="text/html")

    def moved(self, name, **headers):
        """Like the Hub's, the URL is good only for the Range that it was asked for with."""
        limit = quote(self.headers["Range"] or "any")
        cdn = self.site.setting("cdn").decode().strip() or self.site.cdn
        target = f"{cdn}/cdn/{quote(name)}?Signature={self.site.generation}&For={limit}"
        method = f"&Method={self.command}" if self.site.strikes("sign-method") else ""
        self.reply(302, Location=target + method, **headers)

    def cdn(self, name):
        self.site.generation += self.site.strikes("expire")
        if self.site.strikes("expire-oddly"):
            return self.reply(618)
        if self.headers["Authorization"] or self.headers["x-amz-security-token"]:
            return self.reply(400)
        if (
            self.query.get("Signature") != str(self.site.generation)
            or self.query.get("For") not in ("any", self.headers["Range"])
            or self.query.get("Method", self.command) != self.command
        ):
            return self.reply(403)
        own_tag = self.site.strikes("gateway-etag")
        path = self.site.options.folder / name
        return self.send_file(name, {"ETag": f'"cdn-{etag(path)[1:]}'} if own_tag else None)

    # ---- The Hub ----

    def hub_refuses(self, repository, revision):
        site, given = self.site, self.headers["Authorization"]
        if site.strikes("rate-limit"):
            self.reply(429, RateLimit='"api";r=0;t=1')
        elif site.strikes("throttle"):
            self.reply(429, RateLimit='"api";r=499;t=3600', Retry_After=0)
        elif site.strikes("long-rate-limit"):
            self.reply(429, Retry_After=3600)
        elif self.key and given not in (None, f"Bearer {self.key}"):
            self.reply(401, X_Error_Message="Invalid credentials in Authorization header")
        elif repository != "test/model" or (self.key and not given):
            self.reply(404 if given else 401, X_Error_Code="RepoNotFound")
        elif revision not in ("main", "refs/pr/1", "a/b", site.commit):
            self.reply(404, X_Error_Code="RevisionNotFound")
        else:
            return False
        return True

    def revision(self, repository, revision):
        self.site.make_commit()
        if not self.hub_refuses(repository, revision or "main"):
            about = {"id": repository, "sha": self.site.commit}
            about["lastModified"] = "2024-05-01T10:20:30.000Z"
            about["siblings"] = [{"rfilename": name} for name in self.site.rows]
            self.reply(200, json.dumps(about).encode())

    def page_of(self, rows, cursor):
        """The rows of this page, and the cursor of the next."""
        first = int(self.query.get(cursor, "0").lstrip("+/="))
        end = first if self.site.strikes("endless") else first + self.site.options.page
        return rows[first:end], f"+/={end}" if end < len(rows) else None

    def tree(self, repository, revision, folder):
        if self.hub_refuses(repository, revision):
            return None
        prefix = f"{folder}/" if folder else ""
        rows = [row for name, row in self.site.rows.items() if name.startswith(prefix)]
        if not rows:
            return self.reply(404, X_Error_Code="EntryNotFound")
        rows, cursor = self.page_of(rows, "cursor")
        host = self.site.cdn if self.site.strikes("foreign-page") else self.site.url
        link = cursor and f'<{host}{urlsplit(self.path).path}?cursor={quote(cursor)}>; rel="next"'
        return self.reply(200, self.site.setting("canned") or json.dumps(rows).encode(), Link=link)

    def resolve(self, repository, revision, name):
        site, row = self.site, self.site.rows.get(name)
        if self.hub_refuses(repository, revision):
            return None
        if site.strikes("gated"):
            return self.reply(403, X_Error_Code="GatedRepo")
        if site.strikes("egress"):
            return self.reply(402, X_Error_Code="EgressLimitReached", X_Error_Message="1 TB of 1")
        if not row:
            return self.reply(404, X_Error_Code="EntryNotFound")
        tag = f'"{row["lfs"]["oid"] if "lfs" in row else row.get("xetHash", row["oid"])}"'
        about = {"X_Repo_Commit": site.commit, "X_Linked_ETag": tag, "X_Linked_Size": row["size"]}
        if "xetHash" in row:
            return self.moved(name, **about)
        return self.reply(307, Location=f"/api/resolve-cache/{quote(name)}", **about)

    def small(self, name):
        if not self.hub_refuses("test/model", "main"):
            tag = f'"{self.site.rows[name]["oid"]}"'
            self.send_file(name, {"ETag": tag, "X-Repo-Commit": self.site.commit})

    def page(self):
        self.reply(200, b"<!doctype html>", Content_Type="text/html; charset=utf-8")

    # ---- Keys ----

    def sts(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        asked = [form.get(name) for name in ("Action", "RoleArn", "WebIdentityToken")]
        if asked != ["AssumeRoleWithWebIdentity", "arn:role/a+b", self.key]:
            refusal = b"<ErrorResponse><Error><Code>InvalidIdentityToken</Code></Error>"
            return self.reply(400, refusal + b"</ErrorResponse>")
        keys = self.site.issue_keys() | {"SessionToken": "session"}
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
        body = f"<Response><Result><Credentials>{fields}</Credentials></Result></Response>"
        return self.reply(200, body.encode())

    def agent(self):
        if self.headers["Authorization"] != self.key:
            return self.reply(401)
        return self.reply(200, json.dumps(self.site.issue_keys() | {"Token": "session"}).encode())

    # ---- S3 ----

    def s3_error(self, status, code, message="", **headers):
        """Like Amazon's, it quotes the request."""
        quoted = self.headers["x-amz-security-token"]
        body = f"<Code>{code}</Code><Message>{message}</Message><Request>{quoted}</Request>"
        self.reply(status, f"<Error>{body}</Error>".encode(), **headers)

    def is_signed_well(self, scope, names, signature):
        """Like Google's front end, it has rewritten Accept-Encoding by now."""
        url = urlsplit(self.path)
        self.headers.replace_header("Accept-Encoding", "identity,gzip(gfe)")
        query = sorted(f"{quote(k, '')}={quote(v, '')}" for k, v in parse_qsl(url.query, True))
        lines = "".join(f"{name}:{self.headers[name]}\n" for name in names.split(";"))
        request = [self.command, quote(unquote(url.path or "/")), "&".join(query), lines, names]
        request = "\n".join([*request, self.headers["x-amz-content-sha256"]])
        text = f"AWS4-HMAC-SHA256\n{self.headers['x-amz-date']}\n{scope}\n"
        key = f"AWS4{SECRET}".encode()
        for part in [*scope.split("/"), text + hashlib.sha256(request.encode()).hexdigest()]:
            key = hmac.digest(key, part.encode(), "sha256")
        needed = {name.lower() for name in self.headers if re.match("(?i)x-amz-|host$", name)}
        return key.hex() == signature and needed <= set(names.split(";"))

    def s3(self, bucket, key):
        pattern = r"Credential=(\w+)/(\d+/([\w-]+)/s3/\w+), SignedHeaders=(.+), Signature=(\w+)"
        site, signed = self.site, re.search(pattern, str(self.headers["Authorization"]))
        expires = site.issued.get(signed and signed[1])
        if bucket != "bucket":
            self.s3_error(404, "NoSuchBucket")
        elif signed and signed[3] != REGION:
            self.s3_error(400, "AuthorizationHeaderMalformed", x_amz_bucket_region=REGION)
        elif signed and not self.is_signed_well(signed[2], signed[4], signed[5]):
            self.s3_error(403, "SignatureDoesNotMatch")
        elif expires and (expires < time.time() or site.strikes("revoke")):
            site.note("expired", signed[1])
            self.s3_error(400, "ExpiredToken")
        elif self.key and not expires and not (signed and signed[1] == self.key):
            self.s3_error(403, "InvalidAccessKeyId" if signed else "AccessDenied")
        elif site.strikes("payer") and self.headers["x-amz-request-payer"] != "requester":
            self.s3_error(403, "AccessDenied")
        elif key and site.strikes("kms"):
            self.s3_error(403, "AccessDenied", "User: u is not authorized to perform: kms:Decrypt")
        elif key and (site.strikes("gateway") or site.strikes("gateway-etag")):
            self.moved(key.removeprefix("model/"))
        elif key.startswith("model/"):
            self.send_file(key.removeprefix("model/"))
        elif key:
            self.s3_error(404, "NoSuchKey")
        elif self.site.strikes("no-list"):
            self.s3_error(403, "AccessDenied")
        else:
            self.reply(200, self.site.setting("canned") or self.s3_page().encode())

    def s3_page(self):
        files = [(f"model/{name}", path) for name, path in self.site.files().items()]
        files = [file for file in files if file[0].startswith(self.query["prefix"])]
        files, token = self.page_of(files, "continuation-token")
        rows = "".join(
            f"<Contents><Key>{quote_plus(key)}</Key><Size>{path.stat().st_size}</Size>"
            f"<ETag>&#34;{etag(path)[1:-1]}&quot;</ETag></Contents>"
            for key, path in files
        )
        more = f"<NextContinuationToken>{token}</NextContinuationToken>" if token else ""
        return (
            f"<ListBucketResult><IsTruncated>{json.dumps(bool(token))}</IsTruncated>{more}{rows}"
            "<EncodingType>url</EncodingType></ListBucketResult>"
        )


ROUTES = {
    r"/api/models/([^/]+/[^/]+)(?:/revision/([^/]+))?": Handler.revision,
    r"/api/models/([^/]+/[^/]+)/tree/([^/]+)(?:/(.*))?": Handler.tree,
    r"/api/resolve-cache/(.+)": Handler.small,
    r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)": Handler.resolve,
    r"/test/model": Handler.page,
    r"/sts/?": Handler.sts,
    r"/agent": Handler.agent,
    r"/cdn/(.+)": Handler.cdn,
    r"/web/(.*)": Handler.web,
    r"/moved/(.+)": Handler.moved,
    r"/([^/]+)(?:/(.*))?": Handler.s3,
}


class Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256


def listen(host, certificate):
    server = Server((host, 0), Handler)
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http{'s' if certificate else ''}://{host}:{server.server_address[1]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("state", type=Path)
    parser.add_argument("--latency", type=float, default=0, help="ms before each answer")
    parser.add_argument("--rate", type=float, default=0, help="MB/s for each connection")
    parser.add_argument("--page", type=int, default=2, help="rows in a page of a listing")
    parser.add_argument("--certificate", help="with its key, for TLS")
    options = parser.parse_args()
    site = Handler.site = Site(options)
    site.url, site.cdn = (listen(host, options.certificate) for host in ("127.0.0.1", "127.0.0.2"))
    (options.state / "url.new").write_text(site.url)
    (options.state / "url.new").rename(options.state / "url")
    threading.Event().wait()


if __name__ == "__main__":
    main()
