import pytest

from gateway.audit import queries
from gateway.errors import InvalidInput, LimitExceeded, Unavailable
from gateway.revisions.compiler import RevisionRejected
from gateway.revisions.history import active_revision, stored_files
from gateway.services import Services
from gateway.settings import Settings
from gateway.store.tables import policy_revisions
from tests.policy.support import call, forbid, permit

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def services(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    services = Services(Settings(home=home, max_revision_rules=100, max_revision_bytes=1_000_000))
    async with services.running():
        assert "read-only-tools" in [rule.id for rule in services.revisions.policy.rules]
        yield services


async def apply(services, text):
    return await services.revisions.apply({"policies/a.cedar": text}, "ann")


async def last_record(services):
    def search(connection):
        return queries.search(connection, queries.Filters(), 1, newest=True)[0]

    return await services.database.read(search)


async def test_a_revision_is_recorded_and_outlasts_a_restart(services):
    applied = await apply(services, permit())
    assert applied.changed
    assert (await last_record(services))["policy_id"] == applied.policy.revision
    assert not (await apply(services, "\ufeff" + permit())).changed
    restarted = Services(services.settings)
    async with restarted.running():
        decision = call(restarted.revisions.policy)
    assert (decision.outcome, decision.revision) == ("allow", applied.policy.revision)


@pytest.mark.parametrize(
    "condition",
    [
        "resource.name = = 1",
        "(" * 1000 + "true" + ")" * 1000,
        " || ".join(["true"] * 50_000),
        "if true then true else " * 5000 + "true",
    ],
    ids=["syntax", "brackets", "chain", "branches"],
)
async def test_a_bad_policy_is_refused_with_its_line_and_the_old_one_stays(services, condition):
    before = services.revisions.policy
    with pytest.raises(RevisionRejected, match=r"policies/a\.cedar:3: "):
        await apply(services, f"{permit()}\n\n{forbid(condition)}\n{permit()}")
    assert services.revisions.policy is before
    assert await services.database.read(active_revision) == before.revision
    assert (await last_record(services))["policy_sync"]["status"] == "rejected"


async def test_a_long_chain_that_cedar_can_parse_decides(services):
    chain = " || ".join(f"context.args.n == {n}" for n in range(500))
    policy = (await apply(services, permit(chain))).policy
    assert [call(policy, {"n": n}).outcome for n in (499, 500)] == ["allow", "deny"]


async def test_limits_name_their_setting(services):
    with pytest.raises(LimitExceeded, match=r"100 \(CEDARGATE_MAX_REVISION_RULES"):
        await apply(services, permit() * 101)
    with pytest.raises(LimitExceeded, match="CEDARGATE_MAX_REVISION_BYTES"):
        await apply(services, " " * 1_000_001)


async def test_files_that_are_no_policy_are_refused(services):
    with pytest.raises(InvalidInput, match=r"no \.cedar file"):
        await services.revisions.apply({}, "ann")
    with pytest.raises(InvalidInput, match="not valid Unicode"):
        await apply(services, "// \ud800")


async def test_stored_files_that_were_changed_are_not_loaded(services):
    def change_and_load(connection):
        connection.execute(policy_revisions.update().values(files="{}"))
        stored_files(connection, services.revisions.policy.revision)

    with pytest.raises(Unavailable, match="were changed"):
        await services.database.write(change_and_load)
