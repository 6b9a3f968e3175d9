"""The installed agents, each with a fresh home that points it at the scripted model."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from gateway.sandboxes.agents import agent_config
from tests.harness.support import needs, wait_for

PACKAGES = Path(__file__).with_name("node_modules")
_DEADLINE_SECONDS = 150


def only(*agents):
    """Runs a test with these agents, not with all."""
    return pytest.mark.parametrize("agent", agents, indirect=True)


class Agent:
    """A subclass names the program, its headless arguments, and its settings."""

    name: str
    program_pattern: str
    arguments: tuple
    config_file: str  # For the text that `sandbox config` prints, from the home.
    user_file: str
    login = ("mcp", "login", "cedargate")

    def __init__(self, folder, model):
        self.model = model
        self.home, self.project, self.temporary = (folder / n for n in ("home", "project", "tmp"))
        for one in (self.home, self.project, self.temporary, folder / "bin"):
            one.mkdir()
        # By its full path, so that a copy elsewhere on PATH is never run.
        found = next(PACKAGES.glob(self.program_pattern), PACKAGES / self.program_pattern)
        self.program = folder / "bin" / self.name
        self.program.symlink_to(needs(str(found)))
        path = [str(self.program.parent), str(Path(needs("node")).parent), "/usr/bin", "/bin"]
        self.environment = {
            "HOME": str(self.home),
            "TMPDIR": str(self.temporary),
            "PATH": os.pathsep.join(path),
        } | self.set_up()

    def write(self, name, text):
        """Adds to a file, named from the home."""
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(text)

    def add_own_server(self, name, url):
        """Puts a server into the user's own settings, as `sandbox config` would write it."""
        text = agent_config(self.name, url, "old-token").text.replace("cedargate", name)
        path = self.home / self.user_file
        if path.suffix == ".toml":
            self.write(self.user_file, f"\n{text}\n")
            return
        settings = json.loads(path.read_text()) if path.exists() else {}
        ((section, servers),) = json.loads(text).items()
        settings.setdefault(section, {}).update(servers)
        path.write_text(json.dumps(settings))

    def connect(self, sandbox):
        """As the docs say: the config that `sandbox config` prints, and the token in a variable."""
        printed = sandbox.gateway.cli("sandbox", "config", sandbox.name, "--agent", self.name)
        self.write(self.config_file, printed.stdout)
        self.environment["MCP_GATEWAY_TOKEN"] = sandbox.token

    def sign_in(self, url, person):
        """As the docs say: add the URL alone, and sign in. `person` stands in for the browser."""
        for arguments in filter(None, (self.add_by_url(url), self.login)):
            self._run_at_terminal(arguments, person)

    def _run_at_terminal(self, arguments, person):
        log, terminal = self.home.with_name("sign-in.log"), os.openpty()
        with log.open("w") as output:
            process = subprocess.Popen(
                [self.program, *arguments],
                cwd=self.project,
                env=self.environment | {"BROWSER": "true"},
                stdin=terminal[1],
                stdout=output,
                stderr=output,
            )

        def printed():
            return re.search(r"(http://\S+/oauth/authorize[!-~]+)\s", log.read_text())

        try:
            wait_for(lambda: printed() or process.poll() is not None, "a URL or the exit", 60)
            if found := printed():
                person.answer(found[1], follow=True)
            assert process.wait(60) == 0, log.read_text()
        finally:
            process.kill()
            for end in terminal:
                os.close(end)

    def run(self, *steps, arguments=(), before=None):
        """Plays the steps, and gives what the model was told. `before` replaces the program."""
        self.model.play(*steps)
        command = [*(before or [self.program]), *self.arguments, *arguments]
        log = self.home.with_name("output.log")
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                cwd=self.project,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_DEADLINE_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        self.output = log.read_text()
        assert process.wait() == 0, self.output
        assert len(self.model.results) == len(steps), (self.model.tools, self.output)
        return self.model.results

    def through_run(self, gateway, *flags):
        """The start of a `cedargate run` command line for this agent."""
        settings = gateway.environment().items()
        self.environment |= {k: v for k, v in settings if k.startswith("CEDARGATE_")}
        return [sys.executable, "-m", "gateway", "run", "--agent", self.name, *flags, "--"]


class Claude(Agent):
    name = "claude"
    program_pattern = "@anthropic-ai/claude-code-linux-*/claude"
    arguments = ("go", "-p", "--allowedTools", "mcp__cedargate,mcp__own")
    config_file = "../project/.mcp.json"
    user_file = ".claude.json"

    def add_by_url(self, url):
        return "mcp", "add", "--transport", "http", "cedargate", url

    def set_up(self):
        return {
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": "dummy",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_AUTOUPDATER": "1",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "ENABLE_TOOL_SEARCH": "false",
        }


class Codex(Agent):
    name = "codex"
    program_pattern = "@openai/codex/bin/codex.js"
    arguments = ("exec", "--skip-git-repo-check", "go")
    config_file = user_file = ".codex/config.toml"
    login = None  # Adding the server signs in.

    def add_by_url(self, url):
        return "mcp", "add", "cedargate", "--url", url

    def set_up(self):
        settings = f"""
            model = "mock"
            model_provider = "mock"
            check_for_update_on_startup = false
            analytics.enabled = false
            [model_providers.mock]
            name = "mock"
            base_url = "{self.model.url}/v1"
            env_key = "MOCK_KEY"
            wire_api = "responses"
        """
        self.write(self.config_file, settings)
        return {"MOCK_KEY": "dummy"}


class Gemini(Agent):
    name = "gemini"
    program_pattern = "@google/gemini-cli/bundle/gemini.js"
    arguments = ("-m", "gemini-2.5-flash", "--approval-mode", "yolo", "-p", "go")
    config_file = "../project/.gemini/settings.json"
    user_file = ".gemini/settings.json"

    def set_up(self):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False},
        }
        self.write(self.user_file, json.dumps(settings))
        return {
            "GEMINI_API_KEY": "dummy",
            "GOOGLE_GEMINI_BASE_URL": self.model.url,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }


class OpenCode(Agent):
    name = "opencode"
    program_pattern = "opencode-linux-*/bin/opencode"
    arguments = ("run", "-m", "mock/m", "go")
    config_file = "../project/opencode.json"
    user_file = ".config/opencode/opencode.json"
    login = ("mcp", "auth", "cedargate")

    def add_by_url(self, url):
        return "mcp", "add", "cedargate", "--url", url

    def set_up(self):
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.model.url}/v1", "apiKey": "dummy"},
            "models": {"m": {"tool_call": True}},
        }
        self.write(self.user_file, json.dumps({"provider": {"mock": provider}}))
        switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        return {f"OPENCODE_DISABLE_{switch}": "1" for switch in switches}


AGENTS = {agent.name: agent for agent in (Claude, Codex, Gemini, OpenCode)}
