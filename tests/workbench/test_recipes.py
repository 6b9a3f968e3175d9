"""Each recipe, tightened, is proved. Loosened, it gives an example."""

from pathlib import Path

import pytest

from gateway.revisions.folder import read_folder
from gateway.settings import Settings
from tests.workbench.support import diff_of

EXAMPLES = Path(__file__).parents[2] / "policies/examples"
# By recipe: some text in it, a tighter one, and a looser one.
EDITS = {
    "approve-writes": (
        "resource.destructive && !resource.readOnly",
        "!resource.readOnly",
        "resource.destructive && !resource.readOnly && resource.openWorld",
    ),
    "company-mail": (
        'context.email.domain != "acme.test"',
        '!(context.email.address like "it-*@acme.test")',
        '!context.email.domains.contains("acme.test")',
    ),
    "confined-servers": (
        '["api.github.com", "*.acme.test"]',
        '["api.github.com"]',
        '["api.github.com", "*.acme.test", "*.test"]',
    ),
    "customers-a-day": (">= 50", ">= 20", ">= 100"),
    "daily-budget": ("> 1000", "> 500", "> 2000"),
    "folder-limit": ('contains("/srv/work")', 'contains("/srv/work/shop")', 'contains("/srv")'),
    "known-commands": ('"git log", "ls"', '"git log --oneline", "ls"', '"git", "ls"'),
    "known-hosts": ('["acme.test",', '["api.acme.test",', '["test",'),
    "look-up-first": ('"10m"', '"5m"', '"1h"'),
    "mask-personal-data": ('"card, iban,', '"secret, card, iban,', '"card,'),
    "no-key-files": ('"p12", "pfx"', '"p12", "pfx", "jks"', '"pfx"'),
    "no-local-commands": ('like "remote-*"', '== "remote-dcr"', '!= "local-stdio"'),
    "no-secrets-out": ("resource.openWorld || !resource.reviewed", "true", "resource.openWorld"),
    "no-send-after-cards": (
        'context.found.contains("card")',
        'context.found.containsAny(["card", "iban"])',
        'context.found.containsAll(["card", "iban"])',
    ),
    "no-send-after-reading": (
        "> 0 && context.past.private",
        "> 0 || context.past.private",
        "> 3 && context.past.private",
    ),
    "office-hours": ('duration("17h")', 'duration("16h30m")', 'duration("18h")'),
    "own-home": (
        'within.contains(principal.getTag("home"))',
        'within.contains(principal.getTag("home")) && resource.readOnly',
        'within.contains("/home")',
    ),
    "own-workspace": ('like "*.git/*"', 'like "*.git*"', 'like "*.git/hooks/*"'),
    "per-team": (
        'principal in MCP::Team::"engineering"',
        'principal in MCP::Team::"platform"',
        "principal",
    ),
    "read-only": (
        "resource.readOnly && resource.reviewed",
        "resource.readOnly && resource.reviewed && !resource.openWorld",
        "resource.readOnly",
    ),
    "read-only-sql": ('["orders", "items"]', '["orders"]', '["orders", "items", "users"]'),
    "server-allow-list": ("example.org/*", "example.org/mcp/*", "example.org*"),
    "spending-cap": ("<= 500", "< 500", "<= 501"),
    "team-repositories": (
        '["acme/shop", "acme/site"]',
        '["acme/shop"]',
        '["acme/shop", "acme/site", "acme/billing"]',
    ),
    "tokens-expire": ("604800", "86400", "2592000"),
    "writes-an-hour": (">= 20", ">= 10", "> 20"),
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("[!.]*")))
def test_a_recipe_tightened_is_proved_and_loosened_gives_an_example(name):
    files, rules = read_folder(EXAMPLES / name, Settings()), f"policies/{name}.cedar"
    text, *others = EDITS[name]
    tighter, looser = (
        diff_of(files, files | {rules: files[rules].replace(text, one)}) for one in others
    )
    assert (tighter.changed, tighter.verdict) == (True, "proved"), tighter.causes
    assert looser.verdict == "widens", looser.causes
    assert all(one.after.level < one.before.level or one.before.masks for one in looser.examples)
    assert looser.examples
    print(looser.examples[0].text)
