"""An issuer of jobs' JWTs on loopback, and claims in the shapes that real issuers document."""

import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

AUDIENCE = "https://gateway.example.com/mcp"


class Issuer:
    def __init__(self):
        self.is_down = False
        self.fetches = 0
        self.keys_path = "/keys"
        self.rotate_key()
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.fetches += 1
                discovery = {"issuer": issuer.url, "jwks_uri": issuer.url + issuer.keys_path}
                body = json.dumps(
                    issuer.jwks if self.path == issuer.keys_path else discovery
                ).encode()
                self.send_response(503 if issuer.is_down else 200)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def rotate_key(self):
        self.key, self.key_id = rsa.generate_private_key(65537, 2048), uuid.uuid4().hex
        public = jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        self.jwks = {"keys": [public | {"kid": self.key_id, "use": "sig", "alg": "RS256"}]}

    def claims(self, given, seconds=300):
        """A claim that is given as None is left out."""
        now = int(time.time())
        standard = {"iss": self.url, "aud": AUDIENCE, "jti": str(uuid.uuid4())}
        claims = standard | {"iat": now, "nbf": now - 5, "exp": now + seconds} | given
        return {name: value for name, value in claims.items() if value is not None}

    def token(self, claims, seconds=300):
        return jwt.encode(self.claims(claims, seconds), self.key, "RS256", {"kid": self.key_id})

    def entry(self, match=None, **sandbox):
        """For entities/issuers.yaml. By default it takes what `github()` gives."""
        sandbox = {"key": "{repository} {run_id}", "repos": ["{repository}"]} | sandbox
        match = match or {"repository_owner": "acme"}
        return {"issuer": self.url, "audience": AUDIENCE, "match": match, "sandbox": sandbox}


def issuers_file(*entries):
    return {"entities/issuers.yaml": json.dumps(entries)}


def github(repository="acme/shop", **changes):
    """Each call gives another run."""
    return {
        "sub": f"repo:{repository}:ref:refs/heads/main",
        "repository": repository,
        "repository_id": "74",
        "repository_owner": repository.partition("/")[0],
        "repository_owner_id": "65",
        "repository_visibility": "private",
        "actor": "ann",
        "actor_id": "12",
        "run_id": str(uuid.uuid4().int >> 90),
        "run_number": "10",
        "run_attempt": "1",
        "workflow": "Review",
        "job_workflow_ref": f"{repository}/.github/workflows/review.yml@refs/heads/main",
        "event_name": "push",
        "ref": "refs/heads/main",
        "ref_type": "branch",
        "head_ref": "",
        "base_ref": "",
    } | changes


def gitlab(**changes):
    return {
        "sub": "project_path:acme/platform/deploy:ref_type:branch:ref:main",
        "namespace_id": "72",
        "namespace_path": "acme/platform",
        "project_id": "20",
        "project_path": "acme/platform/deploy",
        "user_id": "1",
        "user_login": "bob",
        "user_email": "bob@example.com",
        "user_identities": [{"provider": "github", "extern_uid": "2435"}],
        "pipeline_id": "574",
        "pipeline_source": "push",
        "job_id": "302",
        "ref": "main",
        "ref_type": "branch",
        "ref_protected": "true",
        "groups_direct": ["acme/platform", "acme/on-call"],
        "runner_id": 1,
    } | changes


def kubernetes(namespace="agents", pod="triage-69cb"):
    return {
        "sub": f"system:serviceaccount:{namespace}:triage",
        "aud": [AUDIENCE],
        "kubernetes.io": {
            "namespace": namespace,
            "node": {"name": "node-1", "uid": str(uuid.uuid5(uuid.NAMESPACE_DNS, "node-1"))},
            "pod": {"name": pod, "uid": str(uuid.uuid5(uuid.NAMESPACE_DNS, pod))},
            "serviceaccount": {"name": "triage", "uid": "a087d5a0-e1dd-43ec-93ac-f13d89cd13af"},
            "warnafter": 1_700_000_000,
        },
    }
