GET /api/v1/approvals 200:
  .approvals:
    '[]': [.arguments, .arguments_cut, .binding, .created_at, .decided_by, .event_id, .expires_at, .id, .reason, .resource_id, .rule, .sandbox, .sandbox_id, .server, .state, .tool, .user, .username]
GET /api/v1/approvals/{id} 200: [.arguments, .arguments_cut, .binding, .created_at, .decided_by, .event_id, .expires_at, .id, .reason, .resource_id, .rule, .sandbox, .sandbox_id, .server, .state, .tool, .user, .username]
GET /api/v1/audit/key 200: [.key_id, .pem]
GET /api/v1/audit/prune 200:
  .span: [.first_seq, .last_seq]
GET /api/v1/audit/records 200:
  .head: []
  .newer: []
  .older: []
  .outcomes: []
  .records:
    '[]':
      .action_type: []
      .agent: []
      .approval: [.approval_request_id, .context_digest, .method]
      .audit_event_id: []
      .backup: [.change]
      .category: []
      .decision: []
      .deny_reason: ['[]']
      .enforcement_mode: []
      .hostname: []
      .key_rotation: [.key, .new_key_id, .old_key_id, .old_key_signed]
      .log_prune: [.archive_name, .archive_sha256, .first_seq, .first_timestamp, .last_hash, .last_seq, .last_timestamp]
      .policy_denial_code: []
      .policy_id: []
      .policy_rule: []
      .policy_sync: [.previous, .rules, .status]
      .prev_hash: []
      .profile: []
      .resource_id: []
      .sandbox: []
      .sandbox_id: []
      .schema_version: []
      .seq: []
      .server_change: [.change, .identity_url, .revision, .server]
      .timestamp: []
      .tool_invocation:
        .action: []
        .argument_keys: ['[]']
        .arguments_digest: []
        .principal:
          .attributes: [.agent, .mode, .name, .profile]
          .id: []
          .parents:
            '[]': [.id, .type]
          .type: []
        .resource:
          .attributes: [.destructive, .idempotent, .name, .openWorld, .readOnly, .reviewed, .server]
          .id: []
          .server:
            .attributes:
              .args: ['[]']
              .command: []
              .identityURL: []
              .name: []
              .requiresNetwork: []
              .requiresOAuth: []
              .type: []
            .id: []
            .parents: []
            .type: []
          .type: []
        .server: []
        .tool: []
      .tool_listing: [.digest, .hidden, .method, .shown]
      .username: []
GET /api/v1/audit/records/{reference} 200:
  .approval: []
  .call:
    .inner: []
    .outcome: []
    .record:
      .action_type: []
      .agent: []
      .audit_event_id: []
      .category: []
      .decision: []
      .deny_reason: ['[]']
      .enforcement_mode: []
      .hostname: []
      .policy_denial_code: []
      .policy_id: []
      .policy_rule: []
      .prev_hash: []
      .profile: []
      .resource_id: []
      .sandbox: []
      .sandbox_id: []
      .schema_version: []
      .seq: []
      .timestamp: []
      .tool_invocation:
        .action: []
        .argument_keys: ['[]']
        .arguments_digest: []
        .principal:
          .attributes: [.agent, .mode, .name, .profile]
          .id: []
          .parents:
            '[]': [.id, .type]
          .type: []
        .resource:
          .attributes: [.destructive, .idempotent, .name, .openWorld, .readOnly, .reviewed, .server]
          .id: []
          .server:
            .attributes:
              .args: ['[]']
              .command: []
              .identityURL: []
              .name: []
              .requiresNetwork: []
              .requiresOAuth: []
              .type: []
            .id: []
            .parents: []
            .type: []
          .type: []
        .server: []
        .tool: []
      .username: []
    .result: []
  .notes: []
  .parents: []
  .rules:
    '[]': [.file, .line, .text]
GET /api/v1/authorizations 200:
  '[]': [.callback_port, .server_name, .status]
GET /api/v1/installs 200: [.installs]
GET /api/v1/policy 200:
  .files: [.entities/profiles.yaml, .entities/servers.json, .policies/payments.cedar, .policies/starter.cedar, .policies/tests/starter.yaml]
  .follows: []
  .revision: []
  .rules: []
GET /api/v1/policy/history 200:
  .active: []
  .history:
    '[]': [.findings, .revision, .status, .timestamp, .username]
GET /api/v1/policy/matrix 200:
  .profiles:
    '[]': [.enforcement, .mode, .profile]
  .revision: []
  .rows:
    '[]':
      .cells:
        .default:
          .depends_on: ['[]']
          .loosest: []
          .note: []
          .rules: ['[]']
          .strictest: []
          .verdict: []
        .reviewer:
          .depends_on: ['[]']
          .loosest: []
          .note: []
          .rules: ['[]']
          .strictest: []
          .verdict: []
      .tool: []
GET /api/v1/policy/revisions/{revision} 200:
  .files: [.entities/profiles.yaml, .entities/servers.json, .policies/payments.cedar, .policies/starter.cedar, .policies/tests/starter.yaml]
  .revision: []
GET /api/v1/sandboxes 200:
  .sandboxes:
    '[]':
      .agent: []
      .config_keys:
        .local: ['[]']
      .created_at: []
      .created_by: []
      .expires_at: []
      .id: []
      .is_expired: []
      .mode: []
      .name: []
      .profile: []
      .repos: ['[]']
      .servers: ['[]']
      .teams: ['[]']
      .user: []
GET /api/v1/sandboxes/{name} 200:
  .agent: []
  .config_keys: []
  .created_at: []
  .created_by: []
  .expires_at: []
  .id: []
  .is_expired: []
  .mode: []
  .name: []
  .profile: []
  .repos: []
  .servers: ['[]']
  .teams: ['[]']
  .user: []
GET /api/v1/sandboxes/{name}/config 200: [.agent, .file, .text]
GET /api/v1/sandboxes/{name}/tools 200:
  .tools:
    '[]': [.hidden_because, .name, .server]
GET /api/v1/secrets 200:
  .secrets:
    '[]': [.bound_to, .name, .server, .updated_at]
GET /api/v1/servers 200:
  .gateway: [.decision, .local, .name, .operator, .signed_in_as]
  .servers:
    '[]': [.detail, .name, .next_step, .status, .transport, .type]
GET /api/v1/servers/{name} 200:
  .command: []
  .config_keys: []
  .description: []
  .detail: []
  .dir: []
  .enabled: []
  .env_names: []
  .has_env: []
  .has_headers: []
  .header_names: ['[]']
  .identity_url: []
  .name: []
  .next_step: []
  .notes: []
  .repos: []
  .requires_oauth: []
  .revision: []
  .shared: []
  .source: []
  .status: []
  .stderr: []
  .timeout: []
  .tools:
    '[]': [.description, .name, .read_only, .reviewed]
  .transport: []
  .type: []
  .url: []
GET /api/v1/servers/{name}/changes 200:
  .changes:
    '[]':
      .change: []
      .diff: ['[]']
      .pinned:
        .annotations: [.readOnlyHint]
        .description: []
        .inputSchema:
          .properties:
            .amount: [.type]
          .type: []
        .name: []
      .seen:
        .annotations: [.readOnlyHint]
        .description: []
        .inputSchema:
          .properties:
            .amount: [.type]
          .type: []
        .name: []
      .tool: []
  .digest: []
  .name: []
GET /api/v1/tokens 200:
  .tokens:
    '[]': [.created_at, .created_by, .expires_at, .is_expired, .name, .role]
GET /healthz 200: [.status]
GET /readyz 200: [.status]
GET a missing server: [.detail, .status, .title, .type]
MCP denial:
  ._meta:
    .cedargate/decision: [.id, .outcome, .rule]
  .content:
    '[]': [.text, .type]
  .isError: []
MCP initialize:
  .capabilities:
    .completions: []
    .logging: []
    .prompts: [.listChanged]
    .resources: [.listChanged, .subscribe]
    .tools: [.listChanged]
  .protocolVersion: []
  .serverInfo: [.name, .version]
MCP mcp-add:
  .content:
    '[]': [.text, .type]
  .structuredContent:
    .added: []
    .server: []
    .tools:
      '[]':
        .annotations: [.readOnlyHint]
        .description: []
        .inputSchema:
          .properties:
            .amount: [.type]
          .type: []
        .name: []
MCP mcp-find:
  .content:
    '[]': [.text, .type]
  .structuredContent:
    .servers:
      '[]':
        .added: []
        .description: []
        .name: []
        .tool_count: []
        .tools:
          '[]': [.description, .name]
    .total: []
MCP pending approval:
  ._meta:
    .cedargate/decision: [.approval_id, .id, .outcome, .rule]
  .content:
    '[]': [.text, .type]
  .isError: []
MCP tools:
  .calendar-authorize:
    .annotations: [.destructiveHint]
    .description: []
    .inputSchema: [.properties, .required, .type]
    .name: []
  .code-mode:
    .annotations: [.destructiveHint, .idempotentHint, .openWorldHint]
    .description: []
    .inputSchema:
      .properties:
        .tools:
          .description: []
          .items: [.type]
          .type: []
      .required: ['[]']
      .type: []
    .name: []
  .environment:
    .annotations: [.readOnlyHint]
    .description: []
    .inputSchema:
      .properties:
        .amount: [.type]
      .type: []
    .name: []
  .headers:
    .annotations: [.readOnlyHint]
    .description: []
    .inputSchema:
      .properties:
        .amount: [.type]
      .type: []
    .name: []
  .mcp-add:
    .annotations: [.destructiveHint, .idempotentHint, .openWorldHint]
    .description: []
    .inputSchema:
      .properties:
        .name: [.description, .type]
      .required: ['[]']
      .type: []
    .name: []
  .mcp-config-set:
    .annotations: [.idempotentHint]
    .description: []
    .inputSchema:
      .properties:
        .config: [.additionalProperties, .description, .type]
        .server: [.description, .type]
      .required: ['[]']
      .type: []
    .name: []
  .mcp-exec:
    .description: []
    .inputSchema:
      .properties:
        .arguments: [.additionalProperties, .description, .type]
        .name: [.description, .type]
      .required: ['[]']
      .type: []
    .name: []
  .mcp-find:
    .annotations: [.openWorldHint, .readOnlyHint]
    .description: []
    .inputSchema:
      .properties:
        .query: [.description, .type]
      .required: []
      .type: []
    .name: []
  .notes__search:
    .annotations: [.readOnlyHint]
    .description: []
    .inputSchema:
      .properties:
        .amount: [.type]
      .type: []
    .name: []
  .pay:
    .annotations: [.readOnlyHint]
    .description: []
    .inputSchema:
      .properties:
        .amount: [.type]
      .type: []
    .name: []
  .search:
    .annotations: [.readOnlyHint]
    .description: []
    .inputSchema:
      .properties:
        .amount: [.type]
      .type: []
    .name: []
  .today:
    .annotations: [.readOnlyHint]
    .description: []
    .inputSchema:
      .properties:
        .amount: [.type]
      .type: []
    .name: []
  .whoami:
    .annotations: [.readOnlyHint]
    .description: []
    .inputSchema:
      .properties:
        .amount: [.type]
      .type: []
    .name: []
  .wiki-authorize:
    .annotations: [.destructiveHint]
    .description: []
    .inputSchema: [.properties, .required, .type]
    .name: []
POST an invalid server: [.detail, .field, .status, .title, .type]
backup heading: [.cedargate_backup, .created_at, .key_check, .last_seq, .schema, .version]
cedargate approval approve {APPROVAL}: [.arguments, .arguments_cut, .binding, .created_at, .decided_by, .event_id, .expires_at, .id, .reason, .resource_id, .rule, .sandbox, .sandbox_id, .server, .state, .tool, .user, .username]
cedargate approval deny {OTHER}: [.arguments, .arguments_cut, .binding, .created_at, .decided_by, .event_id, .expires_at, .id, .reason, .resource_id, .rule, .sandbox, .sandbox_id, .server, .state, .tool, .user, .username]
cedargate approval ls:
  .approvals:
    '[]': [.arguments, .arguments_cut, .binding, .created_at, .decided_by, .event_id, .expires_at, .id, .reason, .resource_id, .rule, .sandbox, .sandbox_id, .server, .state, .tool, .user, .username]
cedargate approval show {APPROVAL}: [.arguments, .arguments_cut, .binding, .created_at, .decided_by, .event_id, .expires_at, .id, .reason, .resource_id, .rule, .sandbox, .sandbox_id, .server, .state, .tool, .user, .username]
cedargate audit checkpoint: [.line]
cedargate audit key: [.key_id, .pem]
cedargate audit log -n 1000:
  .head: []
  .newer: []
  .older: []
  .outcomes: [.*]
  .records:
    '[]':
      .action_type: []
      .agent: []
      .approval: [.approval_request_id, .context_digest, .decided_by, .method]
      .approval_decision: [.change, .server, .tool]
      .audit_event_id: []
      .backup: [.change]
      .category: []
      .decision: []
      .deny_reason: ['[]']
      .enforcement_mode: []
      .hostname: []
      .key_rotation: [.discarded, .key, .new_key_id, .old_key_id, .old_key_signed, .resealed]
      .log_prune: [.archive_name, .archive_sha256, .first_seq, .first_timestamp, .last_hash, .last_seq, .last_timestamp]
      .oauth_change: [.change, .holder, .scopes, .server]
      .operator_change: [.change, .role]
      .parent_event_id: []
      .policy_denial_code: []
      .policy_id: []
      .policy_rule: []
      .policy_sync: [.previous, .rules, .status]
      .prev_hash: []
      .profile: []
      .resource_id: []
      .sandbox: []
      .sandbox_change:
        .change: []
        .expires_at: []
        .mode: []
        .server: []
        .servers: ['[]']
      .sandbox_id: []
      .schema_version: []
      .secret_change: [.change, .server]
      .seq: []
      .server_change:
        .change: []
        .digest: []
        .fields: ['[]']
        .identity_url: []
        .revision: []
        .server: []
        .tools: ['[]']
      .server_registration:
        .action: []
        .principal: [.attributes, .id, .parents, .type]
        .resource:
          .attributes:
            .args: ['[]']
            .command: []
            .identityURL: []
            .name: []
            .requiresNetwork: []
            .requiresOAuth: []
            .type: []
          .id: []
          .parents: []
          .type: []
        .server: []
      .timestamp: []
      .tool_execution: [.duration_ms, .size_bytes, .status, .tool]
      .tool_invocation:
        .action: []
        .argument_keys: ['[]']
        .arguments_digest: []
        .principal:
          .attributes: [.agent, .mode, .name, .profile]
          .id: []
          .parents:
            '[]': [.id, .type]
          .type: []
        .resource:
          .attributes: [.destructive, .idempotent, .name, .openWorld, .readOnly, .reviewed, .server]
          .id: []
          .parents: []
          .server:
            .attributes:
              .args: ['[]']
              .command: []
              .identityURL: []
              .name: []
              .requiresNetwork: []
              .requiresOAuth: []
              .type: []
            .id: []
            .parents: []
            .type: []
          .type: []
        .server: []
        .tool: []
      .tool_listing: [.digest, .hidden, .method, .shown]
      .username: []
cedargate audit prune: [.archive_name, .archive_sha256, .first_seq, .last_seq, .records, .seq]
cedargate audit rotate-key: [.new_key_id, .old_key_id, .old_key_removed]
cedargate audit show {RECORD}:
  .approval: []
  .call:
    .inner: []
    .outcome: []
    .record:
      .action_type: []
      .agent: []
      .audit_event_id: []
      .category: []
      .decision: []
      .deny_reason: ['[]']
      .enforcement_mode: []
      .hostname: []
      .policy_denial_code: []
      .policy_id: []
      .policy_rule: []
      .prev_hash: []
      .profile: []
      .resource_id: []
      .sandbox: []
      .sandbox_id: []
      .schema_version: []
      .seq: []
      .timestamp: []
      .tool_invocation:
        .action: []
        .argument_keys: ['[]']
        .arguments_digest: []
        .principal:
          .attributes: [.agent, .mode, .name, .profile]
          .id: []
          .parents:
            '[]': [.id, .type]
          .type: []
        .resource:
          .attributes: [.destructive, .idempotent, .name, .openWorld, .readOnly, .reviewed, .server]
          .id: []
          .server:
            .attributes:
              .args: ['[]']
              .command: []
              .identityURL: []
              .name: []
              .requiresNetwork: []
              .requiresOAuth: []
              .type: []
            .id: []
            .parents: []
            .type: []
          .type: []
        .server: []
        .tool: []
      .username: []
    .result: []
  .notes: []
  .parents: []
  .rules:
    '[]': [.file, .line, .text]
cedargate audit verify --checkpoint {DATA}/checkpoints.jsonl:
  .bad_line: []
  .bad_seq: []
  .checkpoints_matched: ['[]']
  .checkpoints_unused: ['[]']
  .first_seq: []
  .first_timestamp: []
  .last_seq: []
  .last_timestamp: []
  .log_id: []
  .message: []
  .ok: []
  .records: []
cedargate audit verify --file {DATA}/export.jsonl --key {DATA}/key.pem: [.bad_line, .bad_seq, .checkpoints_matched, .checkpoints_unused, .first_seq, .first_timestamp, .last_seq, .last_timestamp, .log_id, .message, .ok, .records]
cedargate backup {WORK}/backup.jsonl: [.created_at, .file, .last_seq]
cedargate console: [.url]
cedargate init {WORK}/policy:
  .files: ['[]']
cedargate init-keys {WORK}/keys:
  .files: ['[]']
cedargate mcp accept notes:
  .accepted: ['[]']
  .name: []
cedargate mcp add added --command /usr/bin/env --args released-server:
  .command: ['[]']
  .config_keys: []
  .description: []
  .detail: []
  .dir: []
  .enabled: []
  .env_names: []
  .has_env: []
  .has_headers: []
  .header_names: []
  .identity_url: []
  .name: []
  .next_step: []
  .notes: []
  .repos: []
  .requires_oauth: []
  .revision: []
  .shared: []
  .source: []
  .status: []
  .stderr: []
  .timeout: []
  .tools:
    '[]': [.description, .name, .read_only, .reviewed]
  .transport: []
  .type: []
  .url: []
cedargate mcp auth rm calendar:
  '[]': [.removed, .revoked, .server_name]
cedargate mcp auth status:
  '[]': [.server_name, .status]
cedargate mcp diff notes:
  .changes:
    '[]':
      .change: []
      .diff: ['[]']
      .pinned:
        .annotations: [.readOnlyHint]
        .description: []
        .inputSchema:
          .properties:
            .amount: [.type]
          .type: []
        .name: []
      .seen:
        .annotations: [.readOnlyHint]
        .description: []
        .inputSchema:
          .properties:
            .amount: [.type]
          .type: []
        .name: []
      .tool: []
  .digest: []
  .name: []
cedargate mcp disable added:
  .command: ['[]']
  .config_keys: []
  .description: []
  .detail: []
  .dir: []
  .enabled: []
  .env_names: []
  .has_env: []
  .has_headers: []
  .header_names: []
  .identity_url: []
  .name: []
  .next_step: []
  .notes: []
  .repos: []
  .requires_oauth: []
  .revision: []
  .shared: []
  .source: []
  .status: []
  .stderr: []
  .timeout: []
  .tools:
    '[]': [.description, .name, .read_only, .reviewed]
  .transport: []
  .type: []
  .url: []
cedargate mcp edit added --description edited:
  .command: ['[]']
  .config_keys: []
  .description: []
  .detail: []
  .dir: []
  .enabled: []
  .env_names: []
  .has_env: []
  .has_headers: []
  .header_names: []
  .identity_url: []
  .name: []
  .next_step: []
  .notes: []
  .repos: []
  .requires_oauth: []
  .revision: []
  .shared: []
  .source: []
  .status: []
  .stderr: []
  .timeout: []
  .tools:
    '[]': [.description, .name, .read_only, .reviewed]
  .transport: []
  .type: []
  .url: []
cedargate mcp enable added:
  .command: ['[]']
  .config_keys: []
  .description: []
  .detail: []
  .dir: []
  .enabled: []
  .env_names: []
  .has_env: []
  .has_headers: []
  .header_names: []
  .identity_url: []
  .name: []
  .next_step: []
  .notes: []
  .repos: []
  .requires_oauth: []
  .revision: []
  .shared: []
  .source: []
  .status: []
  .stderr: []
  .timeout: []
  .tools:
    '[]': [.description, .name, .read_only, .reviewed]
  .transport: []
  .type: []
  .url: []
cedargate mcp import {WORK}/servers.json:
  .servers:
    '[]':
      .command: ['[]']
      .config_keys: []
      .description: []
      .detail: []
      .dir: []
      .enabled: []
      .env_names: []
      .has_env: []
      .has_headers: []
      .header_names: []
      .identity_url: []
      .name: []
      .next_step: []
      .notes: []
      .repos: []
      .requires_oauth: []
      .revision: []
      .shared: []
      .source: []
      .status: []
      .stderr: []
      .timeout: []
      .tools:
        '[]': [.description, .name, .read_only, .reviewed]
      .transport: []
      .type: []
      .url: []
cedargate mcp inspect notes:
  .command: []
  .config_keys: []
  .description: []
  .detail: []
  .dir: []
  .enabled: []
  .env_names: []
  .has_env: []
  .has_headers: []
  .header_names: ['[]']
  .identity_url: []
  .name: []
  .next_step: []
  .notes: []
  .repos: []
  .requires_oauth: []
  .revision: []
  .shared: []
  .source: []
  .status: []
  .stderr: []
  .timeout: []
  .tools:
    '[]': [.description, .name, .read_only, .reviewed]
  .transport: []
  .type: []
  .url: []
cedargate mcp load added --sandbox created: [.loaded, .name, .sandbox]
cedargate mcp ls:
  .gateway: [.decision, .local, .name, .operator, .signed_in_as]
  .servers:
    '[]': [.detail, .name, .next_step, .status, .transport, .type]
cedargate mcp rm added --force: [.name, .removed]
cedargate mcp unload added --sandbox created: [.loaded, .name, .sandbox]
cedargate policy apply {WORK}/policy: [.changed, .revision, .rules, .warnings]
cedargate policy check {WORK}/policy: [.errors, .findings, .registry, .warnings]
cedargate policy diff {WORK}/policy --replay 36500d:
  .candidate: []
  .causes:
    '[]': [.change, .direction, .subject]
  .cells:
    '[]':
      .action: []
      .after:
        .depends_on: []
        .loosest: []
        .note: []
        .rules: ['[]']
        .strictest: []
        .verdict: []
      .before:
        .depends_on: ['[]']
        .loosest: []
        .note: []
        .rules: ['[]']
        .strictest: []
        .verdict: []
      .direction: []
      .item: []
      .who: []
  .changed: []
  .current: []
  .more_cells: []
  .replay:
    .calls: []
    .changed: []
    .groups:
      '[]': [.after, .before, .calls, .example, .rule, .sandbox, .tool]
    .ungrouped: []
    .unknown: []
    .widened: []
  .widened: []
cedargate policy explain --sandbox ada local/pay:
  .decision:
    .code: []
    .errors: []
    .operator_only: []
    .outcome: []
    .reason: []
    .revision: []
    .rules: ['[]']
  .enforcement: []
  .hidden_because: []
  .listed: []
  .other_rules: []
  .rules:
    '[]': [.condition, .effect, .error, .file, .id, .line, .result]
  .sandbox: []
  .time: []
  .tool: []
  .unavailable: []
cedargate policy fmt {WORK}/policy: [.changed, .findings]
cedargate policy history:
  .active: []
  .history:
    '[]': [.findings, .revision, .status, .timestamp, .username]
cedargate policy matrix:
  .profiles:
    '[]': [.enforcement, .mode, .profile]
  .revision: []
  .rows:
    '[]':
      .cells:
        .default:
          .depends_on: ['[]']
          .loosest: []
          .note: []
          .rules: ['[]']
          .strictest: []
          .verdict: []
        .reviewer:
          .depends_on: ['[]']
          .loosest: []
          .note: []
          .rules: ['[]']
          .strictest: []
          .verdict: []
      .tool: []
cedargate policy rollback {REVISION}: [.changed, .revision, .rules, .warnings]
cedargate policy test {DATA}/policy:
  .cases:
    '[]':
      .actual:
        .listed: []
        .outcome: []
        .rules: ['[]']
      .expected: [.listed, .outcome, .rule]
      .file: []
      .line: []
      .message: []
      .name: []
      .status: []
  .errors: []
  .failed: []
  .passed: []
  .skipped: []
  .unreached:
    '[]': [.file, .id, .line]
cedargate restore {WORK}/backup.jsonl: [.created_at, .last_seq, .unreadable_secrets]
cedargate sandbox config ada: [.agent, .file, .text]
cedargate sandbox create created --ttl 1h: [.agent, .config_keys, .created_at, .created_by, .expires_at, .id, .is_expired, .mode, .name, .profile, .repos, .servers, .teams, .token, .url, .user]
cedargate sandbox inspect ada:
  .agent: []
  .config_keys: []
  .created_at: []
  .created_by: []
  .expires_at: []
  .id: []
  .is_expired: []
  .mode: []
  .name: []
  .profile: []
  .repos: []
  .servers: ['[]']
  .teams: ['[]']
  .tools:
    '[]': [.hidden_because, .name, .server]
  .user: []
cedargate sandbox ls:
  .sandboxes:
    '[]':
      .agent: []
      .config_keys:
        .local: ['[]']
      .created_at: []
      .created_by: []
      .expires_at: []
      .id: []
      .is_expired: []
      .mode: []
      .name: []
      .profile: []
      .repos: ['[]']
      .servers: ['[]']
      .teams: ['[]']
      .user: []
cedargate sandbox rm created --force: [.name, .removed]
cedargate sandbox rotate-token created: [.agent, .config_keys, .created_at, .created_by, .expires_at, .id, .is_expired, .mode, .name, .profile, .repos, .servers, .teams, .token, .url, .user]
cedargate secret ls:
  .secrets:
    '[]': [.bound_to, .name, .server, .updated_at]
cedargate secret rm mcp:added:token: [.name, .removed]
cedargate secret rotate-key: [.discarded, .old_key_removed, .resealed]
cedargate secret set mcp:added:token: [.name, .set]
cedargate token create created --role auditor: [.created_at, .created_by, .expires_at, .is_expired, .name, .role, .token]
cedargate token ls:
  .tokens:
    '[]': [.created_at, .created_by, .expires_at, .is_expired, .name, .role]
cedargate token rm created: [.name, .removed]
export as csv: [.action_type, .agent, .approval_request_id, .audit_event_id, .decided_by, .decision, .deny_reason, .details, .duration_ms, .enforcement_mode, .hostname, .parent_event_id, .policy_id, .policy_rule, .profile, .resource_id, .sandbox, .seq, .server, .status, .timestamp, .tool, .trace_id, .username]
export as jsonl:
  '[]':
    .action_type: []
    .agent: []
    .approval: [.approval_request_id, .context_digest, .decided_by, .method]
    .approval_decision: [.change, .server, .tool]
    .audit_event_id: []
    .backup: [.change]
    .category: []
    .checkpoint: [.key_id, .log_id, .signature]
    .decision: []
    .deny_reason: ['[]']
    .enforcement_mode: []
    .hostname: []
    .key_rotation: [.discarded, .key, .new_key_id, .old_key_id, .old_key_signed, .resealed]
    .log_prune: [.archive_name, .archive_sha256, .first_seq, .first_timestamp, .last_hash, .last_seq, .last_timestamp]
    .oauth_change: [.change, .holder, .scopes, .server]
    .operator_change: [.change, .role]
    .parent_event_id: []
    .policy_denial_code: []
    .policy_id: []
    .policy_rule: []
    .policy_sync: [.previous, .rules, .status]
    .prev_hash: []
    .profile: []
    .resource_id: []
    .sandbox: []
    .sandbox_change:
      .change: []
      .expires_at: []
      .mode: []
      .server: []
      .servers: ['[]']
    .sandbox_id: []
    .schema_version: []
    .secret_change: [.change, .server]
    .seq: []
    .server_change:
      .change: []
      .digest: []
      .fields: ['[]']
      .identity_url: []
      .revision: []
      .server: []
      .tools: ['[]']
    .server_registration:
      .action: []
      .principal: [.attributes, .id, .parents, .type]
      .resource:
        .attributes:
          .args: ['[]']
          .command: []
          .identityURL: []
          .name: []
          .requiresNetwork: []
          .requiresOAuth: []
          .type: []
        .id: []
        .parents: []
        .type: []
      .server: []
    .timestamp: []
    .tool_execution: [.duration_ms, .size_bytes, .status, .tool]
    .tool_invocation:
      .action: []
      .argument_keys: ['[]']
      .arguments_digest: []
      .principal:
        .attributes: [.agent, .mode, .name, .profile]
        .id: []
        .parents:
          '[]': [.id, .type]
        .type: []
      .resource:
        .attributes: [.destructive, .idempotent, .name, .openWorld, .readOnly, .reviewed, .server]
        .id: []
        .parents: []
        .server:
          .attributes:
            .args: ['[]']
            .command: []
            .identityURL: []
            .name: []
            .requiresNetwork: []
            .requiresOAuth: []
            .type: []
          .id: []
          .parents: []
          .type: []
        .type: []
      .server: []
      .tool: []
    .tool_listing: [.digest, .hidden, .method, .shown]
    .username: []
export as ocsf:
  '[]':
    .action: []
    .action_id: []
    .activity_id: []
    .activity_name: []
    .actor:
      .app_name: []
      .session: [.uid]
      .user: [.name]
    .api:
      .operation: []
      .service: [.name]
    .category_name: []
    .category_uid: []
    .class_name: []
    .class_uid: []
    .disposition: []
    .disposition_id: []
    .dst_endpoint: [.name]
    .duration: []
    .metadata:
      .correlation_uid: []
      .original_time: []
      .product: [.name, .vendor_name, .version]
      .profiles: ['[]']
      .sequence: []
      .uid: []
      .version: []
    .policy: [.is_applied, .name, .version]
    .resources:
      '[]': [.name]
    .severity: []
    .severity_id: []
    .src_endpoint: [.name]
    .status: []
    .status_code: []
    .status_detail: []
    .status_id: []
    .time: []
    .type_uid: []
    .unmapped:
      .agent: []
      .approval: [.approval_request_id, .context_digest, .decided_by, .method]
      .approval_decision: [.change, .server, .tool]
      .backup: [.change]
      .category: []
      .checkpoint: [.key_id, .log_id, .signature]
      .decision: []
      .deny_reason: ['[]']
      .enforcement_mode: []
      .hostname: []
      .key_rotation: [.discarded, .key, .new_key_id, .old_key_id, .old_key_signed, .resealed]
      .log_prune: [.archive_name, .archive_sha256, .first_seq, .first_timestamp, .last_hash, .last_seq, .last_timestamp]
      .oauth_change: [.change, .holder, .scopes, .server]
      .operator_change: [.change, .role]
      .parent_event_id: []
      .policy_denial_code: []
      .policy_id: []
      .policy_rule: []
      .policy_sync: [.previous, .rules, .status]
      .prev_hash: []
      .profile: []
      .sandbox: []
      .sandbox_change:
        .change: []
        .expires_at: []
        .mode: []
        .server: []
        .servers: ['[]']
      .sandbox_id: []
      .schema_version: []
      .secret_change: [.change, .server]
      .server_change:
        .change: []
        .digest: []
        .fields: ['[]']
        .identity_url: []
        .revision: []
        .server: []
        .tools: ['[]']
      .server_registration:
        .action: []
        .principal: [.attributes, .id, .parents, .type]
        .resource:
          .attributes:
            .args: ['[]']
            .command: []
            .identityURL: []
            .name: []
            .requiresNetwork: []
            .requiresOAuth: []
            .type: []
          .id: []
          .parents: []
          .type: []
        .server: []
      .tool_execution: [.duration_ms, .size_bytes, .status, .tool]
      .tool_invocation:
        .action: []
        .argument_keys: ['[]']
        .arguments_digest: []
        .principal:
          .attributes: [.agent, .mode, .name, .profile]
          .id: []
          .parents:
            '[]': [.id, .type]
          .type: []
        .resource:
          .attributes: [.destructive, .idempotent, .name, .openWorld, .readOnly, .reviewed, .server]
          .id: []
          .parents: []
          .server:
            .attributes:
              .args: ['[]']
              .command: []
              .identityURL: []
              .name: []
              .requiresNetwork: []
              .requiresOAuth: []
              .type: []
            .id: []
            .parents: []
            .type: []
          .type: []
        .server: []
        .tool: []
      .tool_listing: [.digest, .hidden, .method, .shown]
