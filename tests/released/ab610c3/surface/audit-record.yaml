.action_type: [=approval_decision, =authentication, =authorization, =backup, =checkpoint, =completion, =key_rotation, =log_outage, =log_prune, =oauth_change, =operator_change, =policy_sync, =prompt, =prompt_listing, =request_execution, =request_refusal, =resource_listing, =resource_read, =roots_listing, =sampling, =sandbox_change, =secret_change, =server_change, =server_registration, =server_status, =sign_in, =subscription, =tool_execution, =tool_invocation, =tool_listing, always]
.agent: [string]
.approval:
  .approval_request_id: [always, string]
  .context_digest: [always, string]
  .decided_by: [string]
  .method: [=elicitation, =operator, always]
.approval_decision:
  .change: [=approved, =denied, always]
  .server: [string]
  .tool: [string]
.audit_event_id: [always, string]
.authentication:
  .addresses:
    '[]': [string]
    always: []
  .count: [always, integer]
  .surface: [=admin, =console, =mcp, always]
.authorization:
  .addresses:
    '[]': [string]
    always: []
  .count: [always, integer]
  .surface: [=admin, =console, =mcp, always]
.backup:
  .change: [=made, =restored, always]
  .created_at: [string]
.category: [=AUDIT_CATEGORY_EVALUATION, =AUDIT_CATEGORY_EXECUTION, =AUDIT_CATEGORY_MANAGEMENT, always]
.checkpoint:
  .key_id: [always, string]
  .log_id: [always, string]
  .signature: [always, string]
.completion:
  .action: [always, string]
  .argument_keys:
    '[]': [string]
    always: []
  .arguments: []
  .arguments_digest: [always, string]
  .method: [always, string]
  .principal:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .resource:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .server: [string]
  .tool: [string]
.decision: [=AUDIT_DECISION_ALLOW, =AUDIT_DECISION_APPROVAL_ALLOW, =AUDIT_DECISION_APPROVAL_DENY, =AUDIT_DECISION_APPROVAL_REQUIRED, =AUDIT_DECISION_DENY]
.deny_reason:
  '[]': [string]
.enforcement_mode: [=audit, =enforce]
.hostname: [always, string]
.key_rotation:
  .discarded: [always, integer]
  .key: [=audit, =master, always]
  .new_key_id: [always, string]
  .old_key_id: [always, string]
  .old_key_signed: [always, boolean]
  .resealed: [always, integer]
.log_outage:
  .requests_refused: [always, integer]
.log_prune:
  .archive_name: [always, string]
  .archive_sha256: [always, string]
  .first_seq: [always, integer]
  .first_timestamp: [always, string]
  .last_hash: [always, string]
  .last_seq: [always, integer]
  .last_timestamp: [always, string]
.oauth_change:
  .change: [=granted, =removed, always]
  .holder: [always, 'null', string]
  .scopes:
    '[]': [string]
    always: []
  .server: [always, string]
.operator_change:
  .change: [=created, =removed, =rotated, always]
  .expires_at: [string]
  .role: [=admin, =auditor, =monitor, =operator, =provisioner, =security, always]
.parent_event_id: [string]
.policy_denial_code: [=POLICY_DENIAL_CODE_DEFAULT_DENY, =POLICY_DENIAL_CODE_INVALID_REQUEST, =POLICY_DENIAL_CODE_POLICY_DENY, =POLICY_DENIAL_CODE_POLICY_EVALUATION_FAILED]
.policy_id: [string]
.policy_rule: [string]
.policy_sync:
  .findings:
    '[]':
      .file: [always, string]
      .line: [always, integer]
      .message: [always, string]
      .severity: [=error, =warning, always]
    always: []
  .previous: [always, 'null', string]
  .rules: [always, integer]
  .status: [=applied, =rejected, =rolled_back, always]
.prev_hash: [always, string]
.profile: [string]
.prompt:
  .action: [always, string]
  .argument_keys:
    '[]': [string]
    always: []
  .arguments: []
  .arguments_digest: [always, string]
  .method: [always, string]
  .principal:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .resource:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .server: [string]
  .tool: [string]
.prompt_listing:
  .digest: [always, string]
  .hidden: [always, integer]
  .method: [always, string]
  .shown: [always, integer]
  .tool: [string]
.request_execution:
  .duration_ms: [always, number]
  .error_code: [integer]
  .input_required: [boolean]
  .server: [string]
  .size_bytes: [always, integer]
  .status: [=cancelled, =ok, =protocol_error, =timeout, =tool_error, =unavailable, always]
  .tool: [string]
.request_refusal:
  .addresses:
    '[]': [string]
    always: []
  .count: [always, integer]
  .method: [always, string]
  .surface: [=admin, =console, =mcp, always]
  .tool: [string]
.resource_id: [string]
.resource_listing:
  .digest: [always, string]
  .hidden: [always, integer]
  .method: [always, string]
  .shown: [always, integer]
  .tool: [string]
.resource_read:
  .action: [always, string]
  .argument_keys:
    '[]': [string]
    always: []
  .arguments: []
  .arguments_digest: [always, string]
  .method: [always, string]
  .principal:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .resource:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .server: [string]
  .tool: [string]
.roots_listing:
  .action: [always, string]
  .principal:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .resource:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .server: [always, string]
.sampling:
  .action: [always, string]
  .principal:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .resource:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .server: [always, string]
.sandbox: [string]
.sandbox_change:
  .change: [=configured, =created, =loaded, =removed, =token_rotated, =tool_made, =unloaded, always]
  .expires_at: [string]
  .keys:
    '[]': [string]
  .mode: [=dynamic, =static, always]
  .server: [string]
  .servers:
    '[]': [string]
    always: []
  .tool: [string]
.sandbox_id: [string]
.schema_version: [=1, always]
.secret_change:
  .change: [=removed, =set, always]
  .server: [always, 'null', string]
.seq: [always, integer]
.server_change:
  .change: [=accepted, =added, =disabled, =edited, =enabled, =failed, =listed, =removed, always]
  .digest: [string]
  .fields:
    '[]': [string]
  .identity_url: [always, string]
  .revision: [always, integer, string]
  .server: [always, string]
  .tools:
    '[]': [string]
.server_registration:
  .action: [always, string]
  .principal:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .resource:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .server: [always, string]
.server_status:
  .change: [=changed, =failed, =recovered, always]
  .server: [always, string]
  .tools:
    '[]': [string]
.sign_in:
  .method: [=link, =oidc, =token, always]
.subscription:
  .action: [always, string]
  .argument_keys:
    '[]': [string]
    always: []
  .arguments: []
  .arguments_digest: [always, string]
  .method: [always, string]
  .principal:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .resource:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .server: [string]
  .tool: [string]
.timestamp: [always, string]
.tool_execution:
  .duration_ms: [always, number]
  .error_code: [integer]
  .input_required: [boolean]
  .server: [string]
  .size_bytes: [always, integer]
  .status: [=cancelled, =ok, =protocol_error, =timeout, =tool_error, =unavailable, always]
  .tool: [string]
.tool_invocation:
  .action: [always, string]
  .argument_keys:
    '[]': [string]
    always: []
  .arguments: []
  .arguments_digest: [always, string]
  .method: [always, string]
  .principal:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .resource:
    .attributes: [always]
    .id: [always, string]
    .parents:
      '[]':
        .id: [always, string]
        .type: [always, string]
    .server: []
    .type: [always, string]
    always: []
  .server: [string]
  .tool: [string]
.tool_listing:
  .digest: [always, string]
  .hidden: [always, integer]
  .method: [always, string]
  .shown: [always, integer]
  .tool: [string]
.trace_id: [string]
.username: [string]
