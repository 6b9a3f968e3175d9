"""Points a draft at the remote or the package that a manifest offers."""

from collections.abc import Collection

from gateway.errors import InvalidInput
from gateway.registry import checks
from gateway.registry.drafts import Draft
from gateway.registry.sources import inputs, packages
from gateway.registry.sources.documents import shown
from gateway.registry.sources.manifest import Manifest, ManifestTransport, Package
from gateway.registry.spec import ServerFields

_MAX_DESCRIPTION = 2000


def adopt(draft: Draft, given: ServerFields, manifest: Manifest) -> None:
    """Use the manifest's package with `--local`, or else its remote, or else its image."""
    remote, package = manifest.remote(), manifest.package(*packages.RUNNERS)
    if given.local and package:
        _use_package(draft, given, package)
    elif given.local and remote:
        problem = "the manifest has no OCI, npm or PyPI package over stdio"
        raise InvalidInput(f"{problem}; leave out --local to use its remote", field="local")
    elif remote:
        _use_remote(draft, given, remote)
    elif package and package.registry_type == "oci":
        _use_image(draft, packages.image_of(package))
    elif package:
        problem = f"the manifest has no remote; give --local to run its {package.registry_type}"
        raise InvalidInput(f"{problem} package on the gateway's host", field="local")
    else:
        raise InvalidInput(
            "the manifest has nothing runnable: no Streamable HTTP or SSE remote, "
            "and no OCI, npm or PyPI package over stdio",
            field="url",
        )
    if not draft.definition.description:
        draft.change(description=manifest.description[:_MAX_DESCRIPTION])
    if manifest.status == "deprecated":
        draft.notes.append("its publisher has deprecated this server")


def with_only_image(manifest: Manifest, image: str) -> Manifest:
    """Restrict an attestation's manifest to its own image, so it cannot substitute another."""
    package = manifest.package("oci")
    if package is None:
        problem = "the image's manifest has nothing runnable: no OCI package over stdio"
        raise InvalidInput(problem, field="url")
    pinned = package.model_copy(update={"identifier": image, "registry_base_url": ""})
    return manifest.model_copy(update={"remotes": [], "packages": [pinned]})


def _use_remote(draft: Draft, given: ServerFields, remote: ManifestTransport) -> None:
    pieces = list(inputs.expand(remote.url, remote.variables, all_secret=True))
    if wanted := inputs.wanted_in(pieces):
        problem = f"the manifest's URL needs a value for {{{shown(wanted[0].name)}}}"
        raise InvalidInput(f"{problem}; give the endpoint itself as --url", field="url")
    before = draft.definition
    try:
        draft.point_at_url("".join(map(str, pieces)))
    except InvalidInput as error:
        raise InvalidInput(f"in the manifest, {error.message}", field="url") from None
    draft.change(transport=remote.type)
    kept = before.headers if draft.definition.destination == before.destination else {}
    # Plain values are bound to no destination, so they are always kept.
    own = {
        name.lower()
        for name in (*given.headers, *given.plain_headers, *kept, *before.plain_headers)
    }
    declared = [one for one in remote.headers if one.name.lower() not in own]
    draft.set_headers(inputs.templates(declared, "--header", draft.notes))


def _use_package(draft: Draft, given: ServerFields, package: Package) -> None:
    before = draft.definition
    declared = packages.variables_of(package, draft.notes)
    names = {*(one.name for one in declared), *before.all_env, *given.env, *given.plain_env}
    for name in names:
        checks.check_variable_name(name)
    command, *args = packages.command_line(package, sorted(names))
    draft.point_at_command(command, args, given.dir)
    draft.change(identity_url=f"local://stdio/{before.name}")
    kept: Collection[str] = before.env if draft.definition.destination == before.destination else ()
    own = {*given.env, *given.plain_env, *kept, *before.plain_env}
    unset = [one for one in declared if one.name not in own]
    draft.set_env(inputs.templates(unset, "--env", draft.notes))


def _use_image(draft: Draft, image: str) -> None:
    draft.change(url=None, transport="streamable-http", public_only=False)
    draft.change(headers={}, plain_headers={}, oauth=None)
    draft.change(command="", executable="", args=(), dir=None)
    draft.change(image=image, identity_url=f"oci://{image}")
