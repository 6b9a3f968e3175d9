"""The OAuth routes that agents call to sign a person in. console/consent.py has the pages."""

from fastapi import APIRouter, Request
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from gateway import sdk
from gateway.admin.routing import BufferedRequest, read_body
from gateway.audit.refusals import RefusalAggregator
from gateway.endpoint.auth import RESOURCE_METADATA_PATH, AllowedHosts, base_url
from gateway.errors import Forbidden, GatewayError
from gateway.identity.clients import BadClient, Clients
from gateway.identity.sign_ins import SignIns
from gateway.protocol import Json, decode
from gateway.settings import Settings
from gateway.store.snapshot import Snapshot
from gateway.text import is_secure_url

AUTHORIZE_PATH = "/oauth/authorize"
_MAX_BODY_BYTES = 16 << 10
_AUTH_METHODS = ["none", "client_secret_post", "client_secret_basic"]


def routes(
    clients: Clients,
    sign_ins: SignIns,
    snapshot: Snapshot,
    refusals: RefusalAggregator,
    settings: Settings,
) -> APIRouter:
    router, hosts = APIRouter(include_in_schema=False), AllowedHosts(settings.own_hosts)

    def issuer_for(request: Request) -> str:
        if problem := hosts.problem({"host": request.headers.get("host", "")}):
            raise Forbidden(problem)
        return secure_base_url(settings, request)

    @router.get(RESOURCE_METADATA_PATH)
    @router.get(f"{RESOURCE_METADATA_PATH}/mcp")
    async def describe_resource(request: Request) -> Json:
        issuer = issuer_for(request)
        return {
            "resource": f"{issuer}/mcp",
            "resource_name": "Cedargate",
            "authorization_servers": [issuer],
            "bearer_methods_supported": ["header"],
        }

    @router.get("/.well-known/oauth-authorization-server")
    async def describe_server(request: Request) -> Json:
        issuer = issuer_for(request)
        return {
            "issuer": issuer,
            "authorization_endpoint": issuer + AUTHORIZE_PATH,
            "token_endpoint": f"{issuer}/oauth/token",
            "registration_endpoint": f"{issuer}/oauth/register",
            "revocation_endpoint": f"{issuer}/oauth/revoke",
            "response_types_supported": ["code"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": _AUTH_METHODS,
            "revocation_endpoint_auth_methods_supported": _AUTH_METHODS,
            "client_id_metadata_document_supported": settings.client_documents,
            "authorization_response_iss_parameter_supported": True,
        }

    @router.post("/oauth/register")
    @router.post("/oauth/token")
    @router.post("/oauth/revoke")
    async def serve(request: Request) -> Response:
        endpoint = request.url.path.rpartition("/")[2]
        try:
            response = await handle(endpoint, request)
        except GatewayError as error:
            response = _refusal(error.message, error.status)
        except HTTPException:
            response = _refusal("the form cannot be read", 400)
        if response.status_code >= 400:
            # Only the code: a description can quote what the client sent.
            reason = f"the {endpoint} endpoint refused: {decode(bytes(response.body))['error']}"
            address = request.client.host if request.client else ""
            refusals.note("authentication", "mcp", reason, address)
        response.headers["Cache-Control"] = "no-store"
        return response

    async def handle(endpoint: str, request: Request) -> Response:
        issuer = issuer_for(request)
        too_large = BadClient(f"the body is larger than {_MAX_BODY_BYTES >> 10} KiB")
        request = BufferedRequest(request, await read_body(request, _MAX_BODY_BYTES, too_large))
        await sdk.load("gateway.identity.provider")
        from gateway.identity.provider import AuthorizationServerProvider

        provider = AuthorizationServerProvider(clients, sign_ins, issuer)
        if endpoint == "register":
            return await provider.register(request)
        await snapshot.look_again()  # Another replica may have made the sandbox.
        snapshot.require_current()  # To a client, "no such sign-in" is final.
        return await (provider.token if endpoint == "token" else provider.revoke)(request)

    return router


def secure_base_url(settings: Settings, request: Request) -> str:
    if not is_secure_url(url := base_url(settings, request)):
        raise Forbidden("signing in needs https; set CEDARGATE_PUBLIC_URL to an https URL")
    return url


def _refusal(description: str, status: int) -> Response:
    error = "temporarily_unavailable" if status in (429, 503) else "invalid_request"
    return JSONResponse({"error": error, "error_description": description}, status)
