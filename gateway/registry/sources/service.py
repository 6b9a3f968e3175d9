"""Tells the forms of `--url` apart, and fetches the configs that are imported by URL."""

import asyncio
import re
from contextlib import nullcontext
from typing import Any

import httpx2

from gateway.errors import GatewayError, InvalidInput, Unreachable
from gateway.protocol import as_object
from gateway.registry import checks
from gateway.registry.drafts import Draft
from gateway.registry.sources import adoption, docker_catalog
from gateway.registry.sources.configs import ImportedSpec, about_entry
from gateway.registry.sources.documents import read_json_or_yaml, text_of
from gateway.registry.sources.downloads import Downloads
from gateway.registry.sources.images import HardenedImage
from gateway.registry.sources.manifest import Manifest, is_manifest, read_manifest
from gateway.registry.spec import CopiedSpec, ServerFields
from gateway.settings import Settings
from gateway.upstream.transports.ssrf import PrivateAddress, Resolver, refuse_private, resolve_host

_REGISTRY_ENTRY = re.compile(r"/v0(?:\.\d+)?/servers/.+/versions/[^/]+/?$")
_UNVERSIONED_ENTRY = re.compile(r"(.*/v0(?:\.\d+)?/servers/)(.+?)(/versions)?/?")
_MANIFEST_FILE = re.compile(r"(?:/server\.json|\.ya?ml)$", re.IGNORECASE)
_ACCEPT = {"Accept": "application/json, application/yaml, */*;q=0.1"}
_DETECT_SECONDS = 5  # Some endpoints hold back even the headers of a stream.


class Sources:
    """Resolves a `--url`: an endpoint, a registry entry, a manifest or a hardened image."""

    def __init__(self, settings: Settings, resolver: Resolver = resolve_host) -> None:
        self._settings = settings
        self._resolver = resolver

    async def resolve(self, draft: Draft, given: ServerFields) -> None:
        """Point the draft at what `given.url` stands for. Other options are applied after."""
        public = isinstance(given, CopiedSpec) and given.public_only
        with about_entry(given.name) if isinstance(given, ImportedSpec) else nullcontext():
            await self._resolve(draft, given, public=public)

    async def fetch_config(self, url: str, *, skip_check: bool) -> tuple[str, bool]:
        """The config's text, and whether the addresses in it must be public ones."""
        downloads = Downloads(self._settings, self._resolver, skip_check=skip_check)
        response = await downloads.get(checks.parse_url(url), _ACCEPT)
        return text_of(response.body("config"), "the config"), downloads.public_only

    async def _resolve(self, draft: Draft, given: ServerFields, *, public: bool) -> None:
        is_given = "skip_ssrf_check" in given.model_fields_set
        skip_check = (given if is_given else draft.definition).skip_ssrf_check
        downloads = Downloads(self._settings, self._resolver, skip_check=skip_check, public=public)
        source = (given.url or "").strip()
        manifest: Manifest | None = None
        if "://" in source or "${" in source:
            url, secrets = checks.parse_endpoint(source)
            if secrets and given.local:
                problem = "a manifest is fetched without credentials, so its URL takes no secret"
                raise InvalidInput(problem, field="url")
            if not secrets and (document := await _manifest_at(url, downloads, given.local)):
                source, manifest = url, _read(document, draft.notes)
        else:
            manifest = await self._manifest_of_image(source, downloads)
        if manifest:
            adoption.adopt(draft, given, manifest)
            draft.change(source=source)
            public = downloads.public_only
        else:
            draft.point_at_url(source)
        if public and draft.definition.url:
            await refuse_private(draft.definition.url, self._resolver)
            draft.change(public_only=True)

    async def _manifest_of_image(self, reference: str, downloads: Downloads) -> Manifest:
        image = HardenedImage(reference, self._settings.dhi_registry_url, downloads)
        try:
            pinned, manifest = await asyncio.wait_for(image.resolve(), self._settings.start_timeout)
        except TimeoutError:
            seconds = self._settings.start_timeout
            raise Unreachable(f"the image registry did not answer within {seconds:g} s") from None
        return adoption.with_only_image(manifest, pinned)


async def _manifest_at(address: str, downloads: Downloads, local: bool) -> Any:
    """None for an MCP endpoint, which is only probed after the policy has allowed it."""
    url = httpx2.URL(address)
    is_entry = _REGISTRY_ENTRY.search(url.path)
    if not is_entry and (latest := _latest_entry(url)):
        if document := await _detect(latest, downloads):
            return document
        if "%2f" in address.lower() or url.path.rstrip("/").endswith("/versions"):
            problem = "the URL names a registry's server with no version, and it has no latest one"
            advice = "check the name, and end the URL in /versions/VERSION"
            raise InvalidInput(f"{problem}; {advice}", field="url")
    if not (local or is_entry or _MANIFEST_FILE.search(url.path)):
        return await _detect(url, downloads)
    response = await downloads.get(url, _ACCEPT)
    if local and response.status != 404 and not response.content:
        problem = f"--local needs a manifest, and the URL gave none (HTTP {response.status})"
        raise InvalidInput(problem, field="local")
    document = await _parse(response.body("registry entry" if is_entry else "manifest"))
    _refuse_lists(document)
    if not as_object(document).keys() & {"name", "server"}:
        raise InvalidInput("the URL does not give a server.json manifest", field="url")
    return document


def _latest_entry(url: httpx2.URL) -> httpx2.URL | None:
    """The latest version's URL, if this looks like a registry's URL for a server."""
    match = _UNVERSIONED_ENTRY.fullmatch(url.raw_path.decode().partition("?")[0])
    if match is None or _MANIFEST_FILE.search(url.path):
        return None
    name = match[2].replace("/", "%2F")
    return url.copy_with(raw_path=f"{match[1]}{name}/versions/latest".encode())


async def _detect(url: httpx2.URL, downloads: Downloads) -> Any:
    """The manifest at a URL that need not give one."""
    try:
        document = await _parse((await downloads.get(url, _ACCEPT, _DETECT_SECONDS)).content)
    except PrivateAddress:
        raise
    except GatewayError:
        return None
    _refuse_lists(document)
    return document if is_manifest(document) or docker_catalog.is_entry(document) else None


def _refuse_lists(document: Any) -> None:
    top = as_object(document)
    if isinstance(top.get("servers"), list) and "metadata" in top:
        advice = "give one entry, as https://HOST/v0/servers/NAME/versions/latest"
        raise InvalidInput(f"the URL gives a registry's list of servers; {advice}", field="url")
    if any("image" in as_object(one) for one in as_object(top.get("registry")).values()):
        advice = "give the URL of one server's server.yaml"
        raise InvalidInput(f"the URL gives a whole Docker MCP catalog; {advice}", field="url")


def _read(document: Any, notes: list[str]) -> Manifest:
    if docker_catalog.is_entry(document):
        return docker_catalog.read_entry(document, notes)
    return read_manifest(document, notes)


async def _parse(content: bytes) -> Any:
    what = "the manifest"
    return await asyncio.to_thread(read_json_or_yaml, text_of(content, what), what)
