"""Finds the manifest in a hardened image's in-toto attestation, by the OCI Referrers API."""

import base64
import hashlib
import re
from collections.abc import AsyncIterator
from typing import Annotated, Any

from pydantic import Field

from gateway.errors import InvalidInput, Unreachable
from gateway.protocol import as_object
from gateway.registry import checks
from gateway.registry.sources.documents import ForeignModel, read_json, text_of, validated
from gateway.registry.sources.downloads import Download, Downloads
from gateway.registry.sources.manifest import Manifest, is_manifest, read_manifest

_DIGEST = r"sha256:[0-9a-f]{64}"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?i:dhi\.io)/(?P<name>{_PART}(?:/{_PART})*)"
    rf"(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>{_DIGEST}))?",
    re.ASCII,
)
_ACCEPT = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json"
)
_NEXT_PAGE = re.compile(r'<([^>]+)>\s*;\s*rel="?next')
_MAX_REQUESTS = 200
_RESPONSE = "the image registry's answer"


class _Descriptor(ForeignModel):
    digest: Annotated[str, Field(pattern=f"^{_DIGEST}$")]
    media_type: str = ""
    size: int = 0
    annotations: dict[str, str] | None = None


class _OciDocument(ForeignModel):
    """An index or an image manifest."""

    manifests: list[_Descriptor] | None = None
    layers: list[_Descriptor] | None = None


class _Subject(ForeignModel):
    digest: dict[str, str] = Field(default={})


class _Statement(ForeignModel):
    subject: list[_Subject] = Field(default=[])
    predicate: Any = None


class HardenedImage:
    """A `dhi.io` image reference, and the registry requests that resolve it."""

    def __init__(self, reference: str, registry_url: str, downloads: Downloads) -> None:
        match = _REFERENCE.fullmatch(reference)
        if match is None or not (match["tag"] or match["digest"]):
            raise InvalidInput(
                "the URL must be like https://HOST/PATH, dhi.io/NAME:TAG or dhi.io/NAME@sha256:...;"
                " for any other image reference, give the URL of its server.json",
                field="url",
            )
        self._name = match["name"]
        self._version = match["digest"] or match["tag"]
        self._base = checks.parse_url(f"{registry_url.rstrip('/')}/v2/{self._name}/")
        self._downloads = downloads
        self._headers = {"Accept": _ACCEPT}
        self._requests = 0

    async def resolve(self) -> tuple[str, Manifest]:
        """The image pinned by digest, so that what runs is what was attested, and its manifest."""
        digest, document = await self._get_verified("manifests", self._version, "image")
        platforms = validated(_OciDocument, document, _RESPONSE).manifests or []
        subjects = [digest, *(one.digest for one in platforms)]
        for subject in subjects:
            async for statement in self._statements(subject):
                if not is_manifest(statement.predicate):
                    continue
                about = {f"sha256:{one.digest.get('sha256')}" for one in statement.subject}
                if about.isdisjoint(subjects):
                    raise InvalidInput("the image's attestation is about another image")
                return f"dhi.io/{self._name}@{digest}", read_manifest(statement.predicate)
        raise InvalidInput("the image has no attestation with a server manifest", field="url")

    async def _statements(self, subject: str) -> AsyncIterator[_Statement]:
        referrers = await self._referrers(subject)
        # An image has many attestations. Those that mention MCP are tried first.
        for referrer in sorted(referrers, key=lambda one: "mcp" not in str(one.annotations)):
            _, attestation = await self._get_verified("manifests", referrer.digest, "attestation")
            for layer in validated(_OciDocument, attestation, _RESPONSE).layers or []:
                is_statement = "in-toto" in layer.media_type or "dsse" in layer.media_type
                if is_statement and layer.size <= self._downloads.max_bytes:
                    _, document = await self._get_verified("blobs", layer.digest, "attestation")
                    yield validated(_Statement, _unwrap_dsse(document), "an attestation")

    async def _referrers(self, subject: str) -> list[_Descriptor]:
        found: list[_Descriptor] = []
        page: str | None = f"referrers/{subject}"
        while page:
            response = await self._get(page)
            document = _json(response.body("list of attestations"))
            found += validated(_OciDocument, document, _RESPONSE).manifests or []
            link = _NEXT_PAGE.search(response.headers.get("link", ""))
            # Only the query is taken, so that the token stays with this registry.
            page = f"referrers/{subject}?{link[1].partition('?')[2]}" if link else None
        return found

    async def _get_verified(self, kind: str, version: str, what: str) -> tuple[str, Any]:
        response = await self._get(f"{kind}/{version}")
        digest = f"sha256:{hashlib.sha256(response.body(what)).hexdigest()}"
        claimed = response.headers.get("docker-content-digest", digest)
        if digest != (version if version.startswith("sha256:") else claimed):
            raise Unreachable(f"the registry sent an {what} that does not match its digest")
        return digest, _json(response.content)

    async def _get(self, path: str) -> Download:
        self._requests += 1
        if self._requests > _MAX_REQUESTS:
            raise Unreachable(f"no server manifest was found in {_MAX_REQUESTS} requests")
        url = checks.parse_url(f"{self._base}{path}")
        response = await self._downloads.get(url, self._headers)
        scheme, _, challenge = response.headers.get("www-authenticate", "").partition(" ")
        if response.status == 401 and scheme.lower() == "bearer":
            self._headers["Authorization"] = f"Bearer {await self._token(challenge)}"
            response = await self._downloads.get(url, self._headers)
        return response

    async def _token(self, challenge: str) -> str:
        asked = dict(re.findall(r'(realm|service)="([^"]*)"', challenge))
        if "realm" not in asked:
            raise Unreachable("the image registry wants a token, and does not say from where")
        realm = checks.parse_url(asked.pop("realm"))
        url = realm.copy_merge_params(asked | {"scope": f"repository:{self._name}:pull"})
        granted = as_object(_json((await self._downloads.get(url)).body("pull token")))
        return str(granted.get("token") or granted.get("access_token"))


def _json(content: bytes) -> Any:
    return read_json(text_of(content, _RESPONSE), _RESPONSE)


def _unwrap_dsse(document: Any) -> Any:
    """A signed statement is the payload of a DSSE envelope."""
    payload = as_object(document).get("payload")
    try:
        return _json(base64.urlsafe_b64decode(payload)) if isinstance(payload, str) else document
    except ValueError:
        raise InvalidInput("an attestation's payload is not base64") from None
