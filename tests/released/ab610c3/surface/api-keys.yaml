/api/v1/approvals GET:
  response 200:
    .approvals:
      '[]':
        .arguments: [always, string]
        .arguments_cut: [boolean]
        .binding: [always, string]
        .created_at: [always, string]
        .decided_by: ['null', string]
        .event_id: [always, string]
        .expires_at: [always, string]
        .id: [always, string]
        .reason: [always, string]
        .resource_id: [always, string]
        .rule: [always, string]
        .sandbox: [always, string]
        .sandbox_id: [always, string]
        .server: [always, string]
        .state: [=approved, =denied, =pending, string]
        .tool: [always, string]
        .user: [always, 'null', string]
        .username: [always, string]
      always: []
/api/v1/approvals/{id} GET:
  response 200:
    .arguments: [always, string]
    .arguments_cut: [boolean]
    .binding: [always, string]
    .created_at: [always, string]
    .decided_by: ['null', string]
    .event_id: [always, string]
    .expires_at: [always, string]
    .id: [always, string]
    .reason: [always, string]
    .resource_id: [always, string]
    .rule: [always, string]
    .sandbox: [always, string]
    .sandbox_id: [always, string]
    .server: [always, string]
    .state: [=approved, =denied, =pending, string]
    .tool: [always, string]
    .user: [always, 'null', string]
    .username: [always, string]
/api/v1/approvals/{id}/approve POST:
  response 200:
    .arguments: [always, string]
    .arguments_cut: [boolean]
    .binding: [always, string]
    .created_at: [always, string]
    .decided_by: ['null', string]
    .event_id: [always, string]
    .expires_at: [always, string]
    .id: [always, string]
    .reason: [always, string]
    .resource_id: [always, string]
    .rule: [always, string]
    .sandbox: [always, string]
    .sandbox_id: [always, string]
    .server: [always, string]
    .state: [=approved, =denied, =pending, string]
    .tool: [always, string]
    .user: [always, 'null', string]
    .username: [always, string]
/api/v1/approvals/{id}/deny POST:
  response 200:
    .arguments: [always, string]
    .arguments_cut: [boolean]
    .binding: [always, string]
    .created_at: [always, string]
    .decided_by: ['null', string]
    .event_id: [always, string]
    .expires_at: [always, string]
    .id: [always, string]
    .reason: [always, string]
    .resource_id: [always, string]
    .rule: [always, string]
    .sandbox: [always, string]
    .sandbox_id: [always, string]
    .server: [always, string]
    .state: [=approved, =denied, =pending, string]
    .tool: [always, string]
    .user: [always, 'null', string]
    .username: [always, string]
/api/v1/audit/checkpoint POST:
  response 200:
    .line: [always, string]
/api/v1/audit/export GET:
  response 200: [application/x-ndjson, string, text/csv]
/api/v1/audit/key GET:
  response 200:
    .key_id: [always, string]
    .pem: [always, string]
/api/v1/audit/prune GET:
  response 200:
    .span:
      .first_seq: [always, integer]
      .last_seq: [always, integer]
      always: []
      'null': []
/api/v1/audit/prune POST:
  request:
    .archive_name: [required, string]
    .archive_sha256: [required, string]
    .first_seq: [integer, required]
    .last_seq: [integer, required]
    required: []
  response 200:
    .seq: [always, integer]
/api/v1/audit/records GET:
  response 200:
    .head: [always, integer]
    .newer: [always, integer, 'null']
    .older: [always, integer, 'null']
    .outcomes:
      .*: [string]
      always: []
    .records:
      '[]': [.*]
      always: []
/api/v1/audit/records/{reference} GET:
  response 200:
    .approval:
      '[]': [.*]
      always: []
    .call:
      .inner: ['[]', always]
      .outcome: [.*, always, 'null']
      .record: [.*, always]
      .result: [always, 'null', string]
      always: []
    .notes:
      '[]': [string]
      always: []
    .parents:
      '[]': [.*]
      always: []
    .rules:
      '[]':
        .file: [always, string]
        .line: [always, integer]
        .text: [always, string]
      always: []
/api/v1/audit/report GET:
  response 200: [string, text/html]
/api/v1/audit/verify POST:
  request:
    .checkpoints:
      '[]': [string]
      required: []
    'null': []
  response 200:
    .bad_line: [integer, 'null']
    .bad_seq: [integer, 'null']
    .checkpoints_matched:
      '[]': [integer]
    .checkpoints_unused:
      '[]': [integer]
    .first_seq: [integer, 'null']
    .first_timestamp: ['null', string]
    .last_seq: [integer, 'null']
    .last_timestamp: ['null', string]
    .log_id: ['null', string]
    .message: [always, string]
    .ok: [always, boolean]
    .records: [integer]
    application/x-ndjson: []
/api/v1/authorizations GET:
  response 200:
    '[]':
      .callback_port: [always, integer, 'null']
      .server_name: [always, string]
      .status: [=authorized, =needs-refresh, =unauthorized, always, string]
/api/v1/backup POST:
  response 200: [application/x-ndjson]
/api/v1/console-links POST:
  response 201:
    .url: [always, string]
/api/v1/installs GET:
  response 200:
    .installs:
      '[]':
        .packages:
          '[]': [string]
          always: []
        .requests: [always, integer]
        .seconds: [always, number]
        .servers:
          '[]': [string]
          always: []
      always: []
/api/v1/keys/audit/rotate POST:
  response 200:
    .new_key_id: [always, string]
    .old_key_id: [always, string]
    .old_key_removed: [always, boolean]
/api/v1/keys/master/rotate POST:
  response 200:
    .discarded: [always, integer]
    .old_key_removed: [always, boolean]
    .resealed: [always, integer]
/api/v1/policy GET:
  response 200:
    .files:
      .*: [string]
      always: []
    .follows: [always, 'null', string]
    .revision: [always, string]
    .rules: [always, integer]
/api/v1/policy PUT:
  request:
    .files:
      .*: [string]
      required: []
    .revision: ['null', string]
    required: []
  response 200:
    .changed: [always, boolean]
    .revision: [always, string]
    .rules: [always, integer]
    .warnings:
      '[]':
        .file: [always, string]
        .line: [always, integer]
        .message: [always, string]
        .severity: [=error, =warning, always, string]
      always: []
/api/v1/policy/check POST:
  request:
    .files:
      .*: [string]
      required: []
    required: []
  response 200:
    .findings:
      '[]':
        .file: [always, string]
        .line: [always, integer]
        .message: [always, string]
        .severity: [=error, =warning, always, string]
      always: []
/api/v1/policy/diff POST:
  request:
    .files:
      .*: [string]
      required: []
    required: []
  response 200:
    .candidate: [always, string]
    .causes:
      '[]':
        .change: [always, string]
        .direction: [=does not widen, =may widen, =widens, always, string]
        .subject: [always, string]
      always: []
    .cells:
      '[]':
        .action: [always, string]
        .after:
          .depends_on:
            '[]': [string]
          .loosest: [=0, =1, =2, =3, integer]
          .note: [string]
          .rules:
            '[]': [string]
          .strictest: [=0, =1, =2, =3, integer]
          .verdict: [=allowed, =approval, =denied, =depends, always, string]
          always: []
        .before:
          .depends_on:
            '[]': [string]
          .loosest: [=0, =1, =2, =3, integer]
          .note: [string]
          .rules:
            '[]': [string]
          .strictest: [=0, =1, =2, =3, integer]
          .verdict: [=allowed, =approval, =denied, =depends, always, string]
          always: []
        .direction: [=does not widen, =may widen, =widens, always, string]
        .item: [always, string]
        .who: [always, string]
      always: []
    .changed: [always, boolean]
    .current: [always, string]
    .more_cells: [always, boolean]
    .widened: [always, boolean]
/api/v1/policy/explain POST:
  request:
    .arguments: [.*]
    .sandbox: [required, string]
    .time: ['null', string]
    .tool: [required, string]
    required: []
  response 200:
    .decision:
      .code: [=DEFAULT_DENY, =INVALID_REQUEST, =POLICY_DENY, =POLICY_EVALUATION_FAILED, 'null', string]
      .errors:
        '[]': [string]
      .operator_only: [boolean]
      .outcome: [=allow, =approval, =deny, always, string]
      .reason: [string]
      .revision: [always, string]
      .rules:
        '[]': [string]
      always: []
    .enforcement: [always, string]
    .hidden_because: [always, 'null', string]
    .listed: [always, boolean]
    .other_rules: [always, integer]
    .rules:
      '[]':
        .condition: [string]
        .effect: [always, string]
        .error: [string]
        .file: [always, string]
        .id: [always, string]
        .line: [always, integer]
        .result: [=error, =matched, =not matched, always, string]
      always: []
    .sandbox: [always, string]
    .time: [always, string]
    .tool: [always, string]
    .unavailable: [always, 'null', string]
/api/v1/policy/history GET:
  response 200:
    .active: [always, string]
    .history:
      '[]':
        .findings:
          '[]':
            .file: [always, string]
            .line: [always, integer]
            .message: [always, string]
            .severity: [=error, =warning, always, string]
          always: []
        .revision: [always, string]
        .status: [=applied, =rejected, =rolled_back, always, string]
        .timestamp: [always, string]
        .username: [always, string]
      always: []
/api/v1/policy/matrix GET:
  response 200:
    .profiles:
      '[]':
        .enforcement: [always, string]
        .mode: [always, string]
        .profile: [always, string]
      always: []
    .revision: [always, string]
    .rows:
      '[]':
        .cells:
          .*:
            .depends_on:
              '[]': [string]
            .loosest: [=0, =1, =2, =3, integer]
            .note: [string]
            .rules:
              '[]': [string]
            .strictest: [=0, =1, =2, =3, integer]
            .verdict: [=allowed, =approval, =denied, =depends, always, string]
          always: []
        .tool: [always, string]
      always: []
/api/v1/policy/replay POST:
  request:
    .files:
      .*: [string]
      required: []
    .since: [required, string]
    required: []
  response 200: [application/x-ndjson, string]
/api/v1/policy/revisions/{revision} GET:
  response 200:
    .files:
      .*: [string]
      always: []
    .revision: [always, string]
/api/v1/policy/rollback POST:
  request:
    .revision: ['null', string]
    .to: [required, string]
    required: []
  response 200:
    .changed: [always, boolean]
    .revision: [always, string]
    .rules: [always, integer]
    .warnings:
      '[]':
        .file: [always, string]
        .line: [always, integer]
        .message: [always, string]
        .severity: [=error, =warning, always, string]
      always: []
/api/v1/sandboxes GET:
  response 200:
    .sandboxes:
      '[]':
        .agent: [always, string]
        .config_keys:
          .*:
            '[]': [string]
          always: []
        .created_at: [always, string]
        .created_by: [always, string]
        .expires_at: [always, 'null', string]
        .id: [always, string]
        .is_expired: [always, boolean]
        .mode: [=dynamic, =static, always, string]
        .name: [always, string]
        .profile: [always, string]
        .repos:
          '[]': [string]
          always: []
        .servers:
          '[]': [string]
          always: []
        .teams:
          '[]': [string]
          always: []
        .user: [always, 'null', string]
      always: []
/api/v1/sandboxes POST:
  request:
    .agent: [string]
    .name: [required, string]
    .profile: [string]
    .repos:
      '[]': [string]
    .static_mcp:
      '[]': [string]
      'null': []
    .teams:
      '[]': [string]
    .ttl: ['null', string]
    .user: ['null', string]
    required: []
  response 201:
    .agent: [always, string]
    .config_keys:
      .*:
        '[]': [string]
      always: []
    .created_at: [always, string]
    .created_by: [always, string]
    .expires_at: [always, 'null', string]
    .id: [always, string]
    .is_expired: [always, boolean]
    .mode: [=dynamic, =static, always, string]
    .name: [always, string]
    .profile: [always, string]
    .repos:
      '[]': [string]
      always: []
    .servers:
      '[]': [string]
      always: []
    .teams:
      '[]': [string]
      always: []
    .token: [always, string]
    .url: [always, string]
    .user: [always, 'null', string]
/api/v1/sandboxes/{name} DELETE: [response 204]
/api/v1/sandboxes/{name} GET:
  response 200:
    .agent: [always, string]
    .config_keys:
      .*:
        '[]': [string]
      always: []
    .created_at: [always, string]
    .created_by: [always, string]
    .expires_at: [always, 'null', string]
    .id: [always, string]
    .is_expired: [always, boolean]
    .mode: [=dynamic, =static, always, string]
    .name: [always, string]
    .profile: [always, string]
    .repos:
      '[]': [string]
      always: []
    .servers:
      '[]': [string]
      always: []
    .teams:
      '[]': [string]
      always: []
    .user: [always, 'null', string]
/api/v1/sandboxes/{name}/config GET:
  response 200:
    .agent: [always, string]
    .file: [always, string]
    .text: [always, string]
/api/v1/sandboxes/{name}/servers/{server} DELETE:
  response 200:
    .agent: [always, string]
    .config_keys:
      .*:
        '[]': [string]
      always: []
    .created_at: [always, string]
    .created_by: [always, string]
    .expires_at: [always, 'null', string]
    .id: [always, string]
    .is_expired: [always, boolean]
    .mode: [=dynamic, =static, always, string]
    .name: [always, string]
    .profile: [always, string]
    .repos:
      '[]': [string]
      always: []
    .servers:
      '[]': [string]
      always: []
    .teams:
      '[]': [string]
      always: []
    .user: [always, 'null', string]
/api/v1/sandboxes/{name}/servers/{server} PUT:
  response 200:
    .agent: [always, string]
    .config_keys:
      .*:
        '[]': [string]
      always: []
    .created_at: [always, string]
    .created_by: [always, string]
    .expires_at: [always, 'null', string]
    .id: [always, string]
    .is_expired: [always, boolean]
    .mode: [=dynamic, =static, always, string]
    .name: [always, string]
    .profile: [always, string]
    .repos:
      '[]': [string]
      always: []
    .servers:
      '[]': [string]
      always: []
    .teams:
      '[]': [string]
      always: []
    .user: [always, 'null', string]
/api/v1/sandboxes/{name}/token POST:
  request:
    .ttl: ['null', string]
    'null': []
  response 200:
    .agent: [always, string]
    .config_keys:
      .*:
        '[]': [string]
      always: []
    .created_at: [always, string]
    .created_by: [always, string]
    .expires_at: [always, 'null', string]
    .id: [always, string]
    .is_expired: [always, boolean]
    .mode: [=dynamic, =static, always, string]
    .name: [always, string]
    .profile: [always, string]
    .repos:
      '[]': [string]
      always: []
    .servers:
      '[]': [string]
      always: []
    .teams:
      '[]': [string]
      always: []
    .token: [always, string]
    .url: [always, string]
    .user: [always, 'null', string]
/api/v1/sandboxes/{name}/tools GET:
  response 200:
    .tools:
      '[]':
        .hidden_because: [always, 'null', string]
        .name: [always, string]
        .server: [always, 'null', string]
      always: []
/api/v1/secrets GET:
  response 200:
    .secrets:
      '[]':
        .bound_to: [always, 'null', string]
        .name: [always, string]
        .server: [always, string]
        .updated_at: [always, string]
      always: []
/api/v1/secrets/{name} DELETE: [response 204]
/api/v1/secrets/{name} PUT:
  request:
    .value: [required, string]
    required: []
  response 204: []
/api/v1/server-imports POST:
  request:
    .dir: ['null', string]
    .skip_ssrf_check: [boolean]
    .text: ['null', string]
    .url: ['null', string]
    required: []
  response 201:
    .servers:
      '[]':
        .command:
          '[]': [string]
          always: []
          'null': []
        .config_keys:
          .*: [string]
          always: []
        .description: [always, string]
        .detail: [always, string]
        .dir: [always, 'null', string]
        .enabled: [always, boolean]
        .env_names:
          '[]': [string]
          always: []
        .has_env: [always, boolean]
        .has_headers: [always, boolean]
        .header_names:
          '[]': [string]
          always: []
        .identity_url: [always, string]
        .name: [always, string]
        .next_step: [always, string]
        .notes:
          '[]': [string]
          always: []
        .repos:
          '[]': [string]
          always: []
        .requires_oauth: [always, boolean]
        .revision: [always, integer]
        .shared: [always, boolean]
        .source: [always, 'null', string]
        .status: [=changed, =disabled, =failed, =needs-auth, =needs-secret, =ready, always, string]
        .stderr:
          '[]': [string]
          always: []
        .timeout: [always, 'null', number]
        .tools:
          '[]':
            .description: [always, string]
            .name: [always, string]
            .read_only: [always, boolean]
            .reviewed: [always, boolean]
          always: []
        .transport: [=local stdio, =remote http, always, string]
        .type: [=local, =remote, always, string]
        .url: [always, 'null', string]
      always: []
/api/v1/servers GET:
  response 200:
    .gateway:
      .decision: [=hosted, =local, string]
      .local: [boolean]
      .name: [string]
      .operator: [always, string]
      .signed_in_as: [always, string]
      always: []
    .servers:
      '[]':
        .detail: [always, string]
        .name: [always, string]
        .next_step: [always, string]
        .status: [=changed, =disabled, =failed, =needs-auth, =needs-secret, =ready, always, string]
        .transport: [=local stdio, =remote http, always, string]
        .type: [=local, =remote, always, string]
      always: []
/api/v1/servers POST:
  request:
    .args:
      '[]': [string]
    .callback_port: [integer, 'null']
    .client_id: ['null', string]
    .command: ['null', string]
    .config_keys:
      .*: ['null', string]
    .description: [string]
    .dir: ['null', string]
    .disable_http2: [boolean]
    .disabled: [boolean]
    .env:
      .*: ['null', string]
    .headers:
      .*: ['null', string]
    .local: [boolean]
    .name: [required, string]
    .oauth_authorization_server: ['null', string]
    .repos:
      '[]': [string]
    .resource: ['null', string]
    .scopes:
      '[]': [string]
      'null': []
    .shared: [boolean]
    .skip_ssrf_check: [boolean]
    .timeout: ['null', number]
    .url: ['null', string]
    required: []
  response 201:
    .command:
      '[]': [string]
      always: []
      'null': []
    .config_keys:
      .*: [string]
      always: []
    .description: [always, string]
    .detail: [always, string]
    .dir: [always, 'null', string]
    .enabled: [always, boolean]
    .env_names:
      '[]': [string]
      always: []
    .has_env: [always, boolean]
    .has_headers: [always, boolean]
    .header_names:
      '[]': [string]
      always: []
    .identity_url: [always, string]
    .name: [always, string]
    .next_step: [always, string]
    .notes:
      '[]': [string]
      always: []
    .repos:
      '[]': [string]
      always: []
    .requires_oauth: [always, boolean]
    .revision: [always, integer]
    .shared: [always, boolean]
    .source: [always, 'null', string]
    .status: [=changed, =disabled, =failed, =needs-auth, =needs-secret, =ready, always, string]
    .stderr:
      '[]': [string]
      always: []
    .timeout: [always, 'null', number]
    .tools:
      '[]':
        .description: [always, string]
        .name: [always, string]
        .read_only: [always, boolean]
        .reviewed: [always, boolean]
      always: []
    .transport: [=local stdio, =remote http, always, string]
    .type: [=local, =remote, always, string]
    .url: [always, 'null', string]
/api/v1/servers/{name} DELETE: [response 204]
/api/v1/servers/{name} GET:
  response 200:
    .command:
      '[]': [string]
      always: []
      'null': []
    .config_keys:
      .*: [string]
      always: []
    .description: [always, string]
    .detail: [always, string]
    .dir: [always, 'null', string]
    .enabled: [always, boolean]
    .env_names:
      '[]': [string]
      always: []
    .has_env: [always, boolean]
    .has_headers: [always, boolean]
    .header_names:
      '[]': [string]
      always: []
    .identity_url: [always, string]
    .name: [always, string]
    .next_step: [always, string]
    .notes:
      '[]': [string]
      always: []
    .repos:
      '[]': [string]
      always: []
    .requires_oauth: [always, boolean]
    .revision: [always, integer]
    .shared: [always, boolean]
    .source: [always, 'null', string]
    .status: [=changed, =disabled, =failed, =needs-auth, =needs-secret, =ready, always, string]
    .stderr:
      '[]': [string]
      always: []
    .timeout: [always, 'null', number]
    .tools:
      '[]':
        .description: [always, string]
        .name: [always, string]
        .read_only: [always, boolean]
        .reviewed: [always, boolean]
      always: []
    .transport: [=local stdio, =remote http, always, string]
    .type: [=local, =remote, always, string]
    .url: [always, 'null', string]
/api/v1/servers/{name} PATCH:
  request:
    .args:
      '[]': [string]
    .callback_port: [integer, 'null']
    .client_id: ['null', string]
    .command: ['null', string]
    .config_keys:
      .*: ['null', string]
    .description: [string]
    .dir: ['null', string]
    .disable_http2: [boolean]
    .enabled: [boolean, 'null']
    .env:
      .*: ['null', string]
    .headers:
      .*: ['null', string]
    .local: [boolean]
    .oauth_authorization_server: ['null', string]
    .repos:
      '[]': [string]
    .resource: ['null', string]
    .revision: [integer, 'null']
    .scopes:
      '[]': [string]
      'null': []
    .shared: [boolean]
    .skip_ssrf_check: [boolean]
    .timeout: ['null', number]
    .url: ['null', string]
    required: []
  response 200:
    .command:
      '[]': [string]
      always: []
      'null': []
    .config_keys:
      .*: [string]
      always: []
    .description: [always, string]
    .detail: [always, string]
    .dir: [always, 'null', string]
    .enabled: [always, boolean]
    .env_names:
      '[]': [string]
      always: []
    .has_env: [always, boolean]
    .has_headers: [always, boolean]
    .header_names:
      '[]': [string]
      always: []
    .identity_url: [always, string]
    .name: [always, string]
    .next_step: [always, string]
    .notes:
      '[]': [string]
      always: []
    .repos:
      '[]': [string]
      always: []
    .requires_oauth: [always, boolean]
    .revision: [always, integer]
    .shared: [always, boolean]
    .source: [always, 'null', string]
    .status: [=changed, =disabled, =failed, =needs-auth, =needs-secret, =ready, always, string]
    .stderr:
      '[]': [string]
      always: []
    .timeout: [always, 'null', number]
    .tools:
      '[]':
        .description: [always, string]
        .name: [always, string]
        .read_only: [always, boolean]
        .reviewed: [always, boolean]
      always: []
    .transport: [=local stdio, =remote http, always, string]
    .type: [=local, =remote, always, string]
    .url: [always, 'null', string]
/api/v1/servers/{name}/accept POST:
  request:
    .digest: ['null', string]
    'null': []
  response 200:
    .accepted:
      '[]': [string]
      always: []
    .name: [always, string]
/api/v1/servers/{name}/auth DELETE:
  response 200:
    .removed: [always, boolean]
    .revoked: [always, boolean]
    .server_name: [always, string]
/api/v1/servers/{name}/auth POST:
  request:
    .callback_port: [integer, required]
    .scopes:
      '[]': [string]
      'null': []
    required: []
  response 200:
    .url: [always, string]
/api/v1/servers/{name}/auth/finish POST:
  request:
    .callback_url: [required, string]
    required: []
  response 200:
    .callback_port: [always, integer, 'null']
    .server_name: [always, string]
    .status: [=authorized, =needs-refresh, =unauthorized, always, string]
/api/v1/servers/{name}/changes GET:
  response 200:
    .changes:
      '[]':
        .change: [=changed, =new, always, string]
        .diff:
          '[]': [string]
          always: []
        .pinned: [.*, always, 'null']
        .seen: [.*, always]
        .tool: [always, string]
      always: []
    .digest: [always, string]
    .name: [always, string]
/api/v1/tokens GET:
  response 200:
    .tokens:
      '[]':
        .created_at: [always, string]
        .created_by: [always, string]
        .expires_at: [always, 'null', string]
        .is_expired: [always, boolean]
        .name: [always, string]
        .role: [=admin, =auditor, =monitor, =operator, =provisioner, =security, always, string]
      always: []
/api/v1/tokens POST:
  request:
    .name: [required, string]
    .role: [=admin, =auditor, =monitor, =operator, =provisioner, =security, required, string]
    .ttl: ['null', string]
    required: []
  response 201:
    .created_at: [always, string]
    .created_by: [always, string]
    .expires_at: [always, 'null', string]
    .is_expired: [always, boolean]
    .name: [always, string]
    .role: [=admin, =auditor, =monitor, =operator, =provisioner, =security, always, string]
    .token: [always, string]
/api/v1/tokens/{name} DELETE: [response 204]
/healthz GET:
  response 200:
    .status: [=ok, always, string]
/metrics GET:
  response 200: [string, text/plain]
/readyz GET:
  response 200:
    .status: [=ok, always, string]
errors:
  response 4XX:
    .*: []
    .detail: [always, string]
    .status: [always, integer]
    .title: [always, string]
    .type: [string]
    application/problem+json: []
  response 503:
    .*: []
    .detail: [always, string]
    .status: [always, integer]
    .title: [always, string]
    .type: [string]
    application/problem+json: []
  response 5XX:
    .*: []
    .detail: [always, string]
    .status: [always, integer]
    .title: [always, string]
    .type: [string]
    application/problem+json: []
