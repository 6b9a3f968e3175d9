audit.verify:
  FIELDS: value
  Failed: class
  Failed.__bases__: builtins.Exception
  Keys: value
  Limits: value
  PEM: value
  RETIRED: value
  Record: value
  TYPES: value
  bare: def(raw)
  check_signature: def(record, keys, limits, name=)
  claim_of: def(record)
  main: def()
  parse: def(line)
  read_keys: def(pem)
  read_saved: def(path)
  require: def(holds, otherwise)
  verify: def(lines, keys, limits, saved)
gateway:
  __version__: value
gateway.admin: {}
gateway.admin.api:
  install_admin: def(app, services)
gateway.admin.approvals:
  ApprovalList: class(*, approvals)
  ApprovalList.approvals: attribute
  routes: def(queue)
gateway.admin.audit:
  ExportRequest: class(*, sandbox=, user=, server=, tool=, decision=, type=, since=, until=, from_seq=, to_seq=, format=)
  ExportRequest.decision: attribute
  ExportRequest.filters: def()
  ExportRequest.format: attribute
  ExportRequest.from_seq: attribute
  ExportRequest.sandbox: attribute
  ExportRequest.server: attribute
  ExportRequest.since: attribute
  ExportRequest.to_seq: attribute
  ExportRequest.tool: attribute
  ExportRequest.type: attribute
  ExportRequest.until: attribute
  ExportRequest.user: attribute
  JsonLines: class
  JsonLines.media_type: attribute
  Search: class(*, sandbox=, user=, server=, tool=, decision=, type=, since=, until=, from_seq=, to_seq=, limit=, before=, after=)
  Search.after: attribute
  Search.before: attribute
  Search.decision: attribute
  Search.filters: def()
  Search.from_seq: attribute
  Search.limit: attribute
  Search.sandbox: attribute
  Search.server: attribute
  Search.since: attribute
  Search.to_seq: attribute
  Search.tool: attribute
  Search.type: attribute
  Search.until: attribute
  Search.user: attribute
  Selection: class(*, sandbox=, user=, server=, tool=, decision=, type=, since=, until=, from_seq=, to_seq=)
  Selection.decision: attribute
  Selection.filters: def()
  Selection.from_seq: attribute
  Selection.sandbox: attribute
  Selection.server: attribute
  Selection.since: attribute
  Selection.to_seq: attribute
  Selection.tool: attribute
  Selection.type: attribute
  Selection.until: attribute
  Selection.user: attribute
  Seq: value
  routes: def(reporting)
gateway.admin.backups:
  routes: def(backups)
gateway.admin.evidence:
  Checkpoint: class(*, line)
  Checkpoint.line: attribute
  PrunePlan: class(*, span)
  PrunePlan.span: attribute
  PruneRequest: class(*, first_seq, last_seq, archive_name, archive_sha256)
  PruneRequest.archive_name: attribute
  PruneRequest.archive_sha256: attribute
  PruneRequest.first_seq: attribute
  PruneRequest.last_seq: attribute
  Pruned: class(*, seq)
  Pruned.seq: attribute
  PublicKeys: class(*, key_id, pem)
  PublicKeys.key_id: attribute
  PublicKeys.pem: attribute
  Saved: class(*, checkpoints)
  Saved.checkpoints: attribute
  Seq: value
  routes: def(evidence)
gateway.admin.health:
  Health: class(*, status)
  Health.status: attribute
  routes: def(log, snapshot)
gateway.admin.identities:
  Identities: class(tokens, settings)
  Identities.of_bearer: async def(token)
  Identities.of_claims: def(oidc, claims)
  Identities.oidc: attribute
  Identities.tokens: attribute
gateway.admin.imports:
  ImportRequest: class(*, text=, url=, dir=, skip_ssrf_check=)
  ImportRequest.dir: attribute
  ImportRequest.skip_ssrf_check: attribute
  ImportRequest.text: attribute
  ImportRequest.url: attribute
  Imported: class(*, servers)
  Imported.servers: attribute
  routes: def(registry, sources, statuses)
gateway.admin.installs:
  InstallList: class(*, installs)
  InstallList.installs: attribute
  InstallView: class(*, packages, servers, seconds, requests)
  InstallView.packages: attribute
  InstallView.requests: attribute
  InstallView.seconds: attribute
  InstallView.servers: attribute
  routes: def(npx)
gateway.admin.metrics:
  routes: def(metrics)
gateway.admin.oauth:
  AuthCallback: class(*, callback_url)
  AuthCallback.callback_url: attribute
  AuthLink: class(*, url)
  AuthLink.url: attribute
  AuthRemoval: class(*, server_name, removed, revoked)
  AuthRemoval.removed: attribute
  AuthRemoval.revoked: attribute
  AuthRemoval.server_name: attribute
  AuthStart: class(*, callback_port, scopes=)
  AuthStart.callback_port: attribute
  AuthStart.scopes: attribute
  AuthView: class(*, server_name, status, callback_port)
  AuthView.callback_port: attribute
  AuthView.server_name: attribute
  AuthView.status: attribute
  callback_routes: def(oauth, surveys, snapshot)
  routes: def(oauth, registry, surveys)
gateway.admin.oidc:
  Oidc: class(settings)
  Oidc.claims: async def(token, audience)
  Oidc.endpoint: async def(name)
  Oidc.issuer: attribute
  Oidc.operator: def(claims)
  logger: value
  provider_client: def()
gateway.admin.operator_tokens:
  OWNER: value
  OperatorToken: class(*, name, role, token_hash, created_at, created_by=, expires_at=)
  OperatorToken.created_at: attribute
  OperatorToken.created_by: attribute
  OperatorToken.expires_at: attribute
  OperatorToken.is_expired: attribute
  OperatorToken.name: attribute
  OperatorToken.role: attribute
  OperatorToken.token_hash: attribute
  OperatorTokens: class(stored, log, owner_file)
  OperatorTokens.all: attribute
  OperatorTokens.create: async def(name, role, ttl, username)
  OperatorTokens.ensure_owner: async def()
  OperatorTokens.holder_of: def(wanted_hash)
  OperatorTokens.is_taken: def(name)
  OperatorTokens.remove: async def(name, username)
  TOKEN_PREFIX: value
  read_owner_token: def(path)
gateway.admin.operators:
  Operator: class(name, roles, teams=)
  Operator.entity: attribute
  Operator.may: def(permission)
  Operator.may_manage: def(sandbox)
  Operator.name: attribute
  Operator.require: def(permission)
  Operator.require_to_create: def(spec)
  Operator.require_to_manage: def(sandbox)
  Operator.roles: attribute
  Operator.teams: attribute
  Operator.vet_secrets_of: def(definition)
  Operator.vet_server: def(definition)
  PermissionMissing: class(roles, permission)
  PermissionMissing.__bases__: gateway.errors.Forbidden
  PermissionMissing.details: attribute
  PermissionMissing.message: attribute
  PermissionMissing.status: attribute
gateway.admin.permissions:
  PERMISSIONS: value
  Permission: value
  Role: value
gateway.admin.policy:
  AppliedRevision: class(*, revision, rules, changed, warnings)
  AppliedRevision.changed: attribute
  AppliedRevision.revision: attribute
  AppliedRevision.rules: attribute
  AppliedRevision.warnings: attribute
  BasedOn: value
  EventView: class(*, revision, status, timestamp, username, findings)
  EventView.findings: attribute
  EventView.revision: attribute
  EventView.status: attribute
  EventView.timestamp: attribute
  EventView.username: attribute
  FindingView: class(*, file, line, message, severity)
  FindingView.file: attribute
  FindingView.line: attribute
  FindingView.message: attribute
  FindingView.severity: attribute
  Findings: class(*, findings)
  Findings.findings: attribute
  History: class(*, active, history)
  History.active: attribute
  History.history: attribute
  NewRevision: class(*, files, revision=)
  NewRevision.files: attribute
  NewRevision.revision: attribute
  RevisionFiles: class(*, files)
  RevisionFiles.files: attribute
  RevisionView: class(*, revision, files, rules, follows)
  RevisionView.files: attribute
  RevisionView.follows: attribute
  RevisionView.revision: attribute
  RevisionView.rules: attribute
  Rollback: class(*, to, revision=)
  Rollback.revision: attribute
  Rollback.to: attribute
  StoredRevision: class(*, revision, files)
  StoredRevision.files: attribute
  StoredRevision.revision: attribute
  routes: def(revisions)
gateway.admin.problems:
  MEDIA_TYPE: value
  Problem: class(*, type=, title, status, detail, **extra_data)
  Problem.detail: attribute
  Problem.status: attribute
  Problem.title: attribute
  Problem.type: attribute
  RESPONSES: value
  install_problems: def(app)
  problem: def(status, detail, more=, headers=)
gateway.admin.reviews:
  Acceptance: class(*, digest=)
  Acceptance.digest: attribute
  Accepted: class(*, name, accepted)
  Accepted.accepted: attribute
  Accepted.name: attribute
  ChangeView: class(*, tool, change, pinned, seen, diff)
  ChangeView.change: attribute
  ChangeView.diff: attribute
  ChangeView.pinned: attribute
  ChangeView.seen: attribute
  ChangeView.tool: attribute
  Changes: class(*, name, digest, changes)
  Changes.changes: attribute
  Changes.digest: attribute
  Changes.name: attribute
  routes: def(registry, surveys)
gateway.admin.routing:
  Caller: value
  Door: class(identities, snapshot, floods, settings)
  Door.admit: async def(request, need, handle)
  Need: class(permission, carries_revision)
  Need.__call__: async def(_)
  Need.carries_revision: attribute
  Need.permission: attribute
  admin_router: def(noun, prefix=)
  needs: def(permission, *, carries_revision=)
  read_body: async def(request, limit, too_large)
gateway.admin.sandboxes:
  Rotation: class(*, ttl=)
  Rotation.ttl: attribute
  SandboxList: class(*, sandboxes)
  SandboxList.sandboxes: attribute
  SandboxTool: class(*, name, server, hidden_because)
  SandboxTool.hidden_because: attribute
  SandboxTool.name: attribute
  SandboxTool.server: attribute
  SandboxTools: class(*, tools)
  SandboxTools.tools: attribute
  SandboxView: class(*, id, name, profile, mode, servers, user, teams, repos, agent, config_keys, expires_at, is_expired, created_at, created_by)
  SandboxView.agent: attribute
  SandboxView.config_keys: attribute
  SandboxView.created_at: attribute
  SandboxView.created_by: attribute
  SandboxView.expires_at: attribute
  SandboxView.id: attribute
  SandboxView.is_expired: attribute
  SandboxView.mode: attribute
  SandboxView.name: attribute
  SandboxView.profile: attribute
  SandboxView.repos: attribute
  SandboxView.servers: attribute
  SandboxView.teams: attribute
  SandboxView.user: attribute
  SandboxWithToken: class(*, id, name, profile, mode, servers, user, teams, repos, agent, config_keys, expires_at, is_expired, created_at, created_by, url, token)
  SandboxWithToken.agent: attribute
  SandboxWithToken.config_keys: attribute
  SandboxWithToken.created_at: attribute
  SandboxWithToken.created_by: attribute
  SandboxWithToken.expires_at: attribute
  SandboxWithToken.id: attribute
  SandboxWithToken.is_expired: attribute
  SandboxWithToken.mode: attribute
  SandboxWithToken.name: attribute
  SandboxWithToken.profile: attribute
  SandboxWithToken.repos: attribute
  SandboxWithToken.servers: attribute
  SandboxWithToken.teams: attribute
  SandboxWithToken.token: attribute
  SandboxWithToken.url: attribute
  SandboxWithToken.user: attribute
  endpoint_url: def(settings, request)
  routes: def(sandboxes, views, settings)
gateway.admin.secrets:
  MAX_SECRET_CHARACTERS: value
  Rotation: class(*, resealed, discarded, old_key_removed)
  Rotation.discarded: attribute
  Rotation.old_key_removed: attribute
  Rotation.resealed: attribute
  SecretList: class(*, secrets)
  SecretList.secrets: attribute
  SecretValue: class(*, value)
  SecretValue.value: attribute
  SecretView: class(*, name, server, bound_to, updated_at)
  SecretView.bound_to: attribute
  SecretView.name: attribute
  SecretView.server: attribute
  SecretView.updated_at: attribute
  routes: def(credentials, registry)
gateway.admin.server_views:
  ServerSummary: class(*, name, transport, type, status, detail, next_step)
  ServerSummary.detail: attribute
  ServerSummary.name: attribute
  ServerSummary.next_step: attribute
  ServerSummary.status: attribute
  ServerSummary.transport: attribute
  ServerSummary.type: attribute
  ServerView: class(*, name, transport, type, status, detail, next_step, description, enabled, url, command, dir, source, identity_url, shared, timeout, requires_oauth, has_env, has_headers, env_names, header_names, config_keys, repos, revision, tools, stderr, notes)
  ServerView.command: attribute
  ServerView.config_keys: attribute
  ServerView.description: attribute
  ServerView.detail: attribute
  ServerView.dir: attribute
  ServerView.enabled: attribute
  ServerView.env_names: attribute
  ServerView.has_env: attribute
  ServerView.has_headers: attribute
  ServerView.header_names: attribute
  ServerView.identity_url: attribute
  ServerView.name: attribute
  ServerView.next_step: attribute
  ServerView.notes: attribute
  ServerView.repos: attribute
  ServerView.requires_oauth: attribute
  ServerView.revision: attribute
  ServerView.shared: attribute
  ServerView.source: attribute
  ServerView.status: attribute
  ServerView.stderr: attribute
  ServerView.timeout: attribute
  ServerView.tools: attribute
  ServerView.transport: attribute
  ServerView.type: attribute
  ServerView.url: attribute
  ToolView: class(*, name, description, read_only, reviewed)
  ToolView.description: attribute
  ToolView.name: attribute
  ToolView.read_only: attribute
  ToolView.reviewed: attribute
  summary_of: def(server, status)
  view_of: def(server, status, notes=)
gateway.admin.servers:
  GatewayView: class(*, name=, local=, operator, decision=, signed_in_as)
  GatewayView.decision: attribute
  GatewayView.local: attribute
  GatewayView.name: attribute
  GatewayView.operator: attribute
  GatewayView.signed_in_as: attribute
  ServerList: class(*, gateway, servers)
  ServerList.gateway: attribute
  ServerList.servers: attribute
  routes: def(registry, statuses)
gateway.admin.tokens:
  NewToken: class(*, name, role, created_at, created_by, expires_at, is_expired, token)
  NewToken.created_at: attribute
  NewToken.created_by: attribute
  NewToken.expires_at: attribute
  NewToken.is_expired: attribute
  NewToken.name: attribute
  NewToken.role: attribute
  NewToken.token: attribute
  TokenList: class(*, tokens)
  TokenList.tokens: attribute
  TokenSpec: class(*, name, role, ttl=)
  TokenSpec.name: attribute
  TokenSpec.role: attribute
  TokenSpec.ttl: attribute
  TokenView: class(*, name, role, created_at, created_by, expires_at, is_expired)
  TokenView.created_at: attribute
  TokenView.created_by: attribute
  TokenView.expires_at: attribute
  TokenView.is_expired: attribute
  TokenView.name: attribute
  TokenView.role: attribute
  routes: def(tokens)
gateway.admin.workbench:
  Question: class(*, sandbox, tool, arguments=, time=)
  Question.arguments: attribute
  Question.sandbox: attribute
  Question.time: attribute
  Question.tool: attribute
  ReplayRequest: class(*, files, since)
  ReplayRequest.files: attribute
  ReplayRequest.since: attribute
  routes: def(workbench)
gateway.app:
  Application: class(settings)
  Application.__call__: async def(scope, receive, send)
  Application.asgi: attribute
  Application.close_streams: def()
  Application.running: def()
  Application.services: attribute
gateway.audit: {}
gateway.audit.batches:
  Batches: class(database, chain, metrics)
  Batches.commit: def(entry=)
  Batches.count_decisions: def(committed)
  Batches.last_attempt: attribute
  Batches.problem: attribute
  Batches.trail: def(entry)
  Batches.unsigned: attribute
  Batches.unwritten: attribute
  logger: value
gateway.audit.chain:
  Chain: class(keys)
  Chain.append: def(connection, head, entries)
  Chain.checkpoint: def(connection, head)
  Chain.head: def(connection, *, lock)
  Chain.key_file: attribute
  Chain.rotate: def(connection, head, username)
  Chain.signers_on_file: def()
  Head: class(log_id, seq, hash, pruned_seq, public_keys)
  Head.hash: attribute
  Head.log_id: attribute
  Head.pruned_seq: attribute
  Head.public_keys: attribute
  Head.seq: attribute
  Head.signers: attribute
  HeadTampered: class()
  HeadTampered.__bases__: gateway.errors.Unavailable
  HeadTampered.details: attribute
  HeadTampered.message: attribute
  HeadTampered.status: attribute
gateway.audit.evidence:
  Evidence: class(log, database, chain)
  Evidence.checkpoint: async def()
  Evidence.finish_interrupted: async def()
  Evidence.pruning: attribute
  Evidence.rotate_key: async def(username)
  Evidence.signers: async def()
  Evidence.verify: async def(saved=, progress=)
  Rotation: class(old_key_id, new_key_id, old_key_removed)
  Rotation.new_key_id: attribute
  Rotation.old_key_id: attribute
  Rotation.old_key_removed: attribute
  logger: value
gateway.audit.floods:
  FloodRecorder: class(log)
  FloodRecorder.close: def()
  FloodRecorder.note: def(action_type, surface, reason, address, who=)
gateway.audit.key_file:
  KeyFile: class(path)
  KeyFile.add: def()
  KeyFile.destroy: def(key_ids)
  KeyFile.path: attribute
  KeyFile.read: def()
  KeyMissing: class(message, **details)
  KeyMissing.__bases__: gateway.errors.Unavailable
  KeyMissing.details: attribute
  KeyMissing.message: attribute
  KeyMissing.status: attribute
gateway.audit.lines:
  Damage: class
  Damage.__bases__: builtins.Exception
  bare: def(raw)
  claim_of: def(entry)
  parse_record: def(line)
  read_checkpoints: def(lines)
gateway.audit.log:
  AuditLog: class(database, chain, snapshot, metrics=)
  AuditLog.change: async def(change)
  AuditLog.checkpoint: async def(*, fresh=)
  AuditLog.close: async def()
  AuditLog.commit: async def(entry)
  AuditLog.failing: attribute
  AuditLog.follow_with: def(entry)
  AuditLog.keep_signed: async def()
  AuditLog.require_writable: async def()
  AuditLog.with_head: async def(work)
  Change: value
  T: value
  logger: value
gateway.audit.pruning:
  Archive: class(first_seq, last_seq, archive_name, archive_sha256)
  Archive.archive_name: attribute
  Archive.archive_sha256: attribute
  Archive.first_seq: attribute
  Archive.last_seq: attribute
  Pruning: class(log, database, chain)
  Pruning.delete_archived: async def()
  Pruning.plan: async def(before)
  Pruning.prune: async def(archive, username)
  Span: class(first_seq, last_seq)
  Span.first_seq: attribute
  Span.last_seq: attribute
gateway.audit.queries:
  ALLOWED: value
  CALLS: value
  DENIED: value
  Filters: class(sandbox=, user=, server=, tool=, decision=, type=, since=, until=, from_seq=, to_seq=)
  Filters.conditions: def(connection)
  Filters.decision: attribute
  Filters.from_seq: attribute
  Filters.listed: def()
  Filters.matches: def()
  Filters.sandbox: attribute
  Filters.seq_range: def(connection)
  Filters.server: attribute
  Filters.since: attribute
  Filters.to_seq: attribute
  Filters.tool: attribute
  Filters.type: attribute
  Filters.until: attribute
  Filters.user: attribute
  Filters.wanted: def()
  HELD: value
  OUTCOMES: value
  export_range: def(connection, filters, checkpoint)
  kinds: def(who)
  newest_seq: def(connection)
  outcomes: def(connection, entries)
  pages: def(database, filters, first, last)
  search: def(connection, filters, limit, *, newest)
  was_forwarded: def(entry)
gateway.audit.records:
  DECISIONS: value
  DECISION_PREFIX: value
  Record: value
  evaluation: def(action_type, decision, details, fields)
  management: def(action_type, username, resource_id, /, **details)
  new_event_id: def()
  record: def(category, action_type, details, fields)
  refusal: def(action_type, reason, details, fields)
  search_columns: def(entry)
  searchable: def(text)
gateway.audit.signatures:
  FIRST_PREV_HASH: value
  Signer: class(key, last_seq=)
  Signer.id: attribute
  Signer.key: attribute
  Signer.last_seq: attribute
  from_pem: def(pem)
  key_id: def(key)
  signed_text: def(log_id, seq, prev_hash, timestamp)
  to_pem: def(signers)
gateway.audit.stored:
  Progress: value
  checked_lines: def(connection, verifier, span=)
  verify_stored: def(connection, chain, saved=, progress=)
gateway.audit.verify:
  Verdict: class(ok, message, records=, log_id=, first_seq=, last_seq=, first_timestamp=, last_timestamp=, bad_line=, bad_seq=, checkpoints_matched=, checkpoints_unused=)
  Verdict.bad_line: attribute
  Verdict.bad_seq: attribute
  Verdict.checkpoints_matched: attribute
  Verdict.checkpoints_unused: attribute
  Verdict.first_seq: attribute
  Verdict.first_timestamp: attribute
  Verdict.last_seq: attribute
  Verdict.last_timestamp: attribute
  Verdict.log_id: attribute
  Verdict.message: attribute
  Verdict.ok: attribute
  Verdict.records: attribute
  Verifier: class(signers, saved=)
  Verifier.failure: def(message, line=)
  Verifier.finish: def(*, is_live=)
  Verifier.first_seq: attribute
  Verifier.last_hash: attribute
  Verifier.last_seq: attribute
  Verifier.prune: attribute
  Verifier.take: def(line)
  verify_lines: def(lines, signers, saved=)
gateway.backups: {}
gateway.backups.dump:
  Backups: class(database, chain, log, keys)
  Backups.begin: async def(username)
gateway.backups.format:
  FORMAT: value
  Sealer: class(keys)
  Sealer.lines: def(values)
  Sealer.seal: def()
  Sealer.take: def(lines)
  key_check: def(keys)
  read: def(lines, keys)
  stored_columns: def(table)
gateway.backups.restore:
  Restored: class(created_at, last_seq, unreadable_secrets)
  Restored.created_at: attribute
  Restored.last_seq: attribute
  Restored.unreadable_secrets: attribute
  restore: async def(path, settings)
gateway.cli: {}
gateway.cli.approval:
  Id: value
  app: value
  approve: def(approval_id, *, as_json=, output_format=)
  deny: def(approval_id, *, as_json=, output_format=)
  ls: def(*, as_json=, output_format=)
  show: def(approval_id, *, as_json=, output_format=)
gateway.cli.audit:
  Output: value
  app: value
  export: def(*, sandbox=, user=, server=, tool=, decision=, kind=, since=, until=, output=, form=, from_seq=, to_seq=)
  log: def(*, sandbox=, user=, server=, tool=, decision=, kind=, since=, until=, limit=, before=, after=, follow=, as_json=, output_format=)
  report: def(*, sandbox=, user=, server=, tool=, decision=, kind=, since=, until=, output=)
  show: def(reference, *, as_json=, output_format=)
gateway.cli.audit_evidence:
  app: value
  checkpoint: def(*, as_json=, output_format=)
  key: def(*, as_json=, output_format=)
  prune: def(before, archive, force=, *, as_json=, output_format=)
  rotate_key: def(*, as_json=, output_format=)
  verify: def(file=, key=, checkpoint=, *, as_json=, output_format=)
gateway.cli.audit_follow:
  pages: def(filters, limit, after)
gateway.cli.audit_lines:
  record_table: def(found)
  trail_lines: def(trail)
gateway.cli.backup:
  backup: def(file, *, as_json=, output_format=)
  init_keys: def(folder, *, as_json=, output_format=)
  restore: def(file, *, as_json=, output_format=)
gateway.cli.client:
  Api: class(http, url, *, is_local, token_source=)
  Api.delete: def(path)
  Api.get: def(path, **query)
  Api.is_local: attribute
  Api.patch: def(path, body)
  Api.post: def(path, body=)
  Api.put: def(path, body)
  Api.stream: def(method, path, body=, **query)
  Api.url: attribute
  connect: def(settings=)
gateway.cli.commands:
  Force: value
  Report: class(data, lines, failed=)
  Report.data: attribute
  Report.failed: attribute
  Report.lines: attribute
  ServerName: value
  T: value
  comma_separated: def(values)
  confirm: def(question, force)
  group: def(description)
  reports: def(command)
  server_path: def(name)
  with_flags: def(name, flags)
gateway.cli.console:
  console: def(*, as_json=, output_format=)
gateway.cli.demo:
  demo: def(keep=)
gateway.cli.demo.shop:
  Json: value
  ORDERS: value
  TOOLS: value
  answer: def(method, params)
  call: def(name, arguments)
  delete_customer: def(customer)
  describe: def(name)
  find_orders: def(customer)
  get_order: def(order)
  refund_order: def(order, dollars)
gateway.cli.demo.tour:
  tour: def(api)
gateway.cli.installs:
  showing_installs: def(api, server=)
gateway.cli.junit:
  junit_xml: def(run)
gateway.cli.main:
  app: value
  main: def()
  options: def(version=)
gateway.cli.mcp:
  add: def(*, name, command_line=, command=, args=, folder=, env=, url=, local=, header=, skip_ssrf_check=, disable_http2=, client_id=, oauth_authorization_server=, scope=, no_scope=, resource=, callback_port=, repo=, shared=, description=, config_key=, timeout=, disabled=, skip_auth=, as_json=, output_format=)
  app: value
  disable: def(name, *, as_json=, output_format=)
  edit: def(*, name, command_line=, command=, args=, folder=, env=, url=, local=, header=, skip_ssrf_check=, disable_http2=, client_id=, oauth_authorization_server=, scope=, no_scope=, resource=, callback_port=, repo=, shared=, description=, config_key=, timeout=, unset_env=, unset_header=, unset_config_key=, all_repos=, revision=, as_json=, output_format=)
  enable: def(name, *, as_json=, output_format=)
  inspect: def(name, *, as_json=, output_format=)
  ls: def(quiet=, *, as_json=, output_format=)
  rm: def(name, force=, *, as_json=, output_format=)
gateway.cli.mcp_auth:
  after_add: def(api, server, skip_auth)
  auth: def(words=, every=, scope=, no_scope=, callback_port=, *, as_json=, output_format=)
  with_metadata_file: def(fields)
gateway.cli.mcp_auth_redirect:
  RedirectListener: class(port)
  RedirectListener.arrived: attribute
  RedirectListener.state: attribute
  RedirectListener.wait: def(state)
  query_value: def(url, name)
gateway.cli.mcp_import:
  import_config: def(source, skip_ssrf_check=, *, as_json=, output_format=)
gateway.cli.mcp_load:
  Sandbox: value
  load: def(name, sandbox, *, as_json=, output_format=)
  unload: def(name, sandbox, *, as_json=, output_format=)
gateway.cli.mcp_review:
  accept: def(name, digest=, *, as_json=, output_format=)
  diff: def(name, *, as_json=, output_format=)
gateway.cli.new_files:
  require_new: def(path, what)
gateway.cli.output:
  finding_lines: def(findings)
  labelled: def(fields)
  note: def(*lines)
  report_failure: def(error)
  say: def(*lines)
  say_json: def(value)
  table: def(header, rows)
gateway.cli.policy:
  Folder: value
  app: value
  apply: def(folder, *, as_json=, output_format=)
  history: def(limit=, *, as_json=, output_format=)
  init: def(folder, *, as_json=, output_format=)
  rollback: def(revision, *, as_json=, output_format=)
gateway.cli.policy_check:
  Folder: value
  check: def(folder, strict=, *, as_json=, output_format=)
  fmt: def(folder, only_check=, *, as_json=, output_format=)
gateway.cli.policy_diff:
  diff: def(folder, replay=, fail_on=, *, as_json=, output_format=)
gateway.cli.policy_explain:
  cell_text: def(cell)
  explain: def(tool, sandbox, args=, time=, *, as_json=, output_format=)
  matrix: def(*, as_json=, output_format=)
gateway.cli.policy_test:
  test: def(folder, junit=, *, as_json=, output_format=)
gateway.cli.progress:
  follow: def(label, lines)
  progress_bar: def(label)
gateway.cli.proxy:
  proxy: def(listen)
gateway.cli.run:
  run: def(*, command, profile=, static_mcp=, user=, team=, repo=, agent=, ttl=, proxy=)
gateway.cli.sandbox:
  Name: value
  Ttl: value
  app: value
  config: def(name, agent=, *, as_json=, output_format=)
  create: def(*, name, profile=, static_mcp=, user=, team=, repo=, agent=, ttl=, as_json=, output_format=)
  inspect: def(name, *, as_json=, output_format=)
  ls: def(*, as_json=, output_format=)
  rm: def(name, force=, *, as_json=, output_format=)
  rotate_token: def(name, ttl=, *, as_json=, output_format=)
  sandbox_flags: def(profile=, static_mcp=, user=, team=, repo=, agent=, ttl=)
  sandbox_path: def(name)
gateway.cli.secret:
  Name: value
  app: value
  ls: def(*, as_json=, output_format=)
  rm: def(name, force=, *, as_json=, output_format=)
  rotate_key: def(discard_unreadable=, *, as_json=, output_format=)
  set_secret: def(name, *, as_json=, output_format=)
gateway.cli.serve:
  DEFAULT_HOST: value
  DEFAULT_PORT: value
  serve: def(host=, port=, config=)
gateway.cli.server_flags:
  Texts: value
  server_flags: def(command_line=, command=, args=, folder=, env=, url=, local=, header=, skip_ssrf_check=, disable_http2=, client_id=, oauth_authorization_server=, scope=, no_scope=, resource=, callback_port=, repo=, shared=, description=, config_key=, timeout=)
  with_own_folder: def(fields)
gateway.cli.token:
  Name: value
  app: value
  create: def(name, role, ttl=, *, as_json=, output_format=)
  ls: def(*, as_json=, output_format=)
  rm: def(name, force=, *, as_json=, output_format=)
gateway.clock:
  now: def()
  parse_duration: def(text)
  parse_time: def(text)
  timestamp: def(moment=)
gateway.console: {}
gateway.console.approvals:
  add_pages: def(pages, queue)
gateway.console.audit:
  add_pages: def(pages, reporting, evidence)
gateway.console.code_flow:
  CodeFlow: class(oidc, client_id, settings)
  CodeFlow.begin: async def(visit, redirect_uri)
  CodeFlow.finish: async def(visit)
  CodeFlow.oidc: attribute
gateway.console.overview:
  add_pages: def(pages, registry, statuses, sandboxes, revisions, queue, database)
gateway.console.policy:
  add_pages: def(pages, revisions, workbench, sandboxes)
  file_order: def(path)
gateway.console.policy_editor:
  add_pages: def(pages, revisions, workbench)
gateway.console.rendering:
  HEADERS: value
  REPORTING: value
  STATIC: value
  render: def(template, status, values)
gateway.console.routing:
  Handler: value
  Pages: class(sessions, snapshot, floods, keys, settings)
  Pages.base_url: def(visit)
  Pages.get: def(path, permission)
  Pages.note_refusal: def(visit, action_type, reason)
  Pages.post: def(path, permission)
  Pages.routes: attribute
gateway.console.sandboxes:
  add_pages: def(pages, sandboxes, views, registry, revisions)
gateway.console.server_form:
  command_line_of: def(definition)
  filled_from: def(server)
  new_server: def(visit)
  update_of: def(visit, stored)
gateway.console.servers:
  add_pages: def(pages, registry, statuses, surveys, credentials, oauth)
gateway.console.sessions:
  LINK: value
  SESSION: value
  Sessions: class(identities, keys, once)
  Sessions.csrf_token: def(ticket)
  Sessions.end: async def(ticket)
  Sessions.issue: def(operator, purpose)
  Sessions.open: async def(sealed, purpose)
  Ticket: class(name, roles, teams, token_hash, expires_at, nonce)
  Ticket.expires_at: attribute
  Ticket.name: attribute
  Ticket.nonce: attribute
  Ticket.roles: attribute
  Ticket.teams: attribute
  Ticket.token_hash: attribute
gateway.console.sign_in:
  ConsoleLink: class(*, url)
  ConsoleLink.url: attribute
  add_pages: def(pages, sessions, identities, flow, log)
  link_routes: def(sessions, settings)
gateway.console.visits:
  Form: value
  SESSION_COOKIE: value
  Visit: class(request, keys, is_secure, operator=, csrf_token=, form=, error=)
  Visit.attempt: def()
  Visit.csrf_token: attribute
  Visit.error: attribute
  Visit.form: attribute
  Visit.go: def(path, news=)
  Visit.is_secure: attribute
  Visit.keys: attribute
  Visit.names: def(name)
  Visit.operator: attribute
  Visit.page: def(template, /, **values)
  Visit.path: def(name)
  Visit.request: attribute
  Visit.set_cookie: def(response, name, value, max_age=)
  Visit.text: def(name)
  Visit.texts: def(name)
  about_field: def(name)
gateway.console.wiring:
  install_console: def(app, services, identities)
gateway.endpoint: {}
gateway.endpoint.answers:
  Answers: class(floods, telemetry)
  Answers.outcome_of: async def(work, exchange, client, message)
  CAPABILITIES: value
  Work: value
  greeting: def(instructions)
  log_level_in: def(value)
  logger: value
  server_info: def(sandbox)
  status_of: def(outcome)
gateway.endpoint.envelope:
  MAX_BATCH: value
  Message: class(id, method, params, answer=)
  Message.answer: attribute
  Message.claims_stateless: attribute
  Message.id: attribute
  Message.method: attribute
  Message.params: attribute
  id_of: def(value)
  parse_json: def(body, settings)
  parse_message: def(value)
gateway.endpoint.handshake:
  HandshakeEndpoint: class(gate, audience, sessions, answers)
  HandshakeEndpoint.end: async def(exchange)
  HandshakeEndpoint.post: async def(exchange, message)
  HandshakeEndpoint.post_batch: async def(exchange, messages)
  HandshakeEndpoint.stream: async def(exchange)
gateway.endpoint.hosts:
  Hosts: class(configured=)
  Hosts.problem: def(headers)
gateway.endpoint.lines:
  SessionLine: class(exchange, session)
  SessionLine.ask: async def(method, params)
  SessionLine.notify: def(method, params)
  SessionLine.withdraw_questions: def()
  StatelessLine: class(exchange, subscription_id=)
  StatelessLine.ask: async def(method, params)
  StatelessLine.notify: def(method, params)
gateway.endpoint.meters:
  Exchange: class(sandbox, address, headers, raw_headers, reply, meter, access=, standing=, silent_since=, size=)
  Exchange.access: attribute
  Exchange.address: attribute
  Exchange.headers: attribute
  Exchange.meter: attribute
  Exchange.raw_headers: attribute
  Exchange.reply: attribute
  Exchange.sandbox: attribute
  Exchange.silent_since: attribute
  Exchange.size: attribute
  Exchange.standing: attribute
  Meter: class(settings)
  Meter.add: def(exchange)
  Meter.checked: attribute
  Meter.count_bytes: def(exchange, size)
  Meter.count_request: def()
  Meter.end_silent: def(since)
  Meter.exchanges: attribute
  Meter.has_too_much_unread: def()
  Meter.is_stopping: attribute
  Meter.require_reading: def()
  Meter.stop: def()
  Meter.stream: def(exchange)
  Meter.writers: attribute
  STOPPING: value
gateway.endpoint.refusals:
  Refusal: class(status, message, code=, data=)
  Refusal.__bases__: gateway.protocol.RpcError
  Refusal.body: attribute
  Refusal.code: attribute
  Refusal.message: attribute
  Refusal.of: def(error)
  Refusal.received: def(body)
  Refusal.status: attribute
gateway.endpoint.reply:
  Reply: class(receive, send, accept)
  Reply.begin_stream: def()
  Reply.can_stream: attribute
  Reply.finish: async def(message, status=)
  Reply.headers: attribute
  Reply.held_bytes: attribute
  Reply.is_open: attribute
  Reply.is_stalled: attribute
  Reply.on_disconnect: attribute
  Reply.push: def(message)
  Reply.release: def()
  Reply.watch: def()
  Reply.writers: attribute
gateway.endpoint.route:
  Answer: value
  McpRoute: class(settings, sandboxes, snapshot, gate, audience, sessions, floods, telemetry)
  McpRoute.__call__: async def(scope, receive, send)
  McpRoute.close_streams: def()
  McpRoute.end_revoked: def()
  McpRoute.sweep: async def()
gateway.endpoint.sessions:
  SESSION_NOT_FOUND: value
  Session: class(id, version, capabilities, listener, log_level=, stream=, requests=, questions=, used_at=)
  Session.capabilities: attribute
  Session.id: attribute
  Session.is_busy: attribute
  Session.listener: attribute
  Session.log_level: attribute
  Session.questions: attribute
  Session.requests: attribute
  Session.stream: attribute
  Session.used_at: attribute
  Session.version: attribute
  Sessions: class(keys, database, audience, gate)
  Sessions.begin: def(sandbox_id, version, capabilities)
  Sessions.drop: def(should_drop)
  Sessions.end: async def(session)
  Sessions.find: async def(sandbox_id, sealed)
  Sessions.withdraw_questions: def(reason)
gateway.endpoint.sockets:
  http_protocol: def(stall_timeout)
gateway.endpoint.stateless:
  StatelessEndpoint: class(gate, audience, answers)
  StatelessEndpoint.post: async def(exchange, message)
gateway.endpoint.tls:
  server_context: def(settings)
gateway.errors:
  Conflict: class(message, **details)
  Conflict.__bases__: gateway.errors.GatewayError
  Conflict.details: attribute
  Conflict.message: attribute
  Conflict.status: attribute
  Forbidden: class(message, **details)
  Forbidden.__bases__: gateway.errors.GatewayError
  Forbidden.details: attribute
  Forbidden.message: attribute
  Forbidden.status: attribute
  GatewayError: class(message, **details)
  GatewayError.__bases__: builtins.Exception
  GatewayError.details: attribute
  GatewayError.message: attribute
  GatewayError.status: attribute
  InvalidInput: class(message, **details)
  InvalidInput.__bases__: gateway.errors.GatewayError
  InvalidInput.details: attribute
  InvalidInput.message: attribute
  InvalidInput.status: attribute
  LimitExceeded: class(what, setting, limit)
  LimitExceeded.__bases__: gateway.errors.GatewayError
  LimitExceeded.details: attribute
  LimitExceeded.message: attribute
  LimitExceeded.status: attribute
  NotFound: class(message, **details)
  NotFound.__bases__: gateway.errors.GatewayError
  NotFound.details: attribute
  NotFound.message: attribute
  NotFound.status: attribute
  Unauthenticated: class(message, **details)
  Unauthenticated.__bases__: gateway.errors.GatewayError
  Unauthenticated.details: attribute
  Unauthenticated.message: attribute
  Unauthenticated.status: attribute
  Unavailable: class(message, **details)
  Unavailable.__bases__: gateway.errors.GatewayError
  Unavailable.details: attribute
  Unavailable.message: attribute
  Unavailable.status: attribute
  Unreachable: class(message, **details)
  Unreachable.__bases__: gateway.errors.GatewayError
  Unreachable.details: attribute
  Unreachable.message: attribute
  Unreachable.status: attribute
  did_you_mean: def(wrong, known, closeness=)
gateway.gate: {}
gateway.gate.admission:
  Admission: class(views, routes, judge, approvals, links, log)
  Admission.admit: def(client, method, params, consent, held=)
  Admission.refuse: async def(fields, method_name, params, reason)
  BuiltInPass: class(use, ruling, execution)
  BuiltInPass.execution: attribute
  BuiltInPass.ruling: attribute
  BuiltInPass.use: attribute
  Pass: class(use, ruling, execution, server, connection)
  Pass.connection: attribute
  Pass.execution: attribute
  Pass.ruling: attribute
  Pass.server: attribute
  Pass.use: attribute
gateway.gate.approval_queue:
  Approval: class(*, id, binding, state=, sandbox_id, sandbox, username, user, server, tool, resource_id, reason, rule, arguments, arguments_cut=, event_id, created_at, expires_at, decided_by=)
  Approval.arguments: attribute
  Approval.arguments_cut: attribute
  Approval.binding: attribute
  Approval.created_at: attribute
  Approval.decided_by: attribute
  Approval.event_id: attribute
  Approval.expires_at: attribute
  Approval.id: attribute
  Approval.in_record: def()
  Approval.reason: attribute
  Approval.resource_id: attribute
  Approval.rule: attribute
  Approval.sandbox: attribute
  Approval.sandbox_id: attribute
  Approval.server: attribute
  Approval.state: attribute
  Approval.tool: attribute
  Approval.user: attribute
  Approval.username: attribute
  ApprovalQueue: class(database, log, keys, settings)
  ApprovalQueue.deadline: def()
  ApprovalQueue.decide: async def(approval_id, approve, username)
  ApprovalQueue.for_call: async def(binding)
  ApprovalQueue.forget_sandbox: def(connection, sandbox_id)
  ApprovalQueue.get: async def(approval_id)
  ApprovalQueue.pending: async def()
  ApprovalQueue.request: async def(new, entry)
  ApprovalQueue.use: async def(approval)
  new_approval_id: def()
gateway.gate.approvals:
  Approvals: class(queue, judge, log, keys, settings)
  Approvals.settle: async def(client, use, ruling, consent)
  AskInResult: class(asked, params)
  AskInResult.__bases__: builtins.Exception
  AskInResult.asked: attribute
  AskInResult.questions: attribute
  Consent: class(grant=, asked=, answer=, is_under_way=)
  Consent.answer: attribute
  Consent.asked: attribute
  Consent.grant: attribute
  Consent.is_under_way: attribute
  QUESTION_KEY: value
gateway.gate.attributes:
  Attributes: value
  of_decision: def(decision, entry)
  of_use: def(use)
gateway.gate.audience:
  Audience: class(views)
  Audience.add: def(listener)
  Audience.catch_up: async def(listener, client)
  Audience.check_soon: def(sandbox_id)
  Audience.clients: def(sandbox_id)
  Audience.close: async def()
  Audience.listeners: def(sandbox_id)
  Audience.remove: def(listener)
  LISTS: value
  Listener: class(sandbox_id, lists=, client=, digests=, subscriptions=)
  Listener.client: attribute
  Listener.digests: attribute
  Listener.lists: attribute
  Listener.sandbox_id: attribute
  Listener.subscriptions: attribute
gateway.gate.built_ins:
  BuiltIns: class
  BuiltIns.offered: def(sandbox, profile, servers)
  BuiltIns.run: async def(client, name, arguments, continued)
gateway.gate.calls:
  Calls: class(admission, rounds, continuations, parking)
  Calls.built_ins: attribute
  Calls.run: async def(client, method, params)
gateway.gate.client:
  Client: class(sandbox, era, capabilities, line, log_level=, progress_token=, trace=, span=, parent_event_id=, depth=, in_script=, check_headers=)
  Client.can_answer: def(method, params)
  Client.capabilities: attribute
  Client.check_headers: attribute
  Client.depth: attribute
  Client.era: attribute
  Client.in_script: attribute
  Client.line: attribute
  Client.log_level: attribute
  Client.parent_event_id: attribute
  Client.progress_token: attribute
  Client.read_meta: def(params, headers)
  Client.record_fields: def()
  Client.sandbox: attribute
  Client.span: attribute
  Client.trace: attribute
  Client.wants_log: def(message)
  Client.within: def(event_id)
  Line: class
  Line.ask: async def(method, params)
  Line.notify: def(method, params)
gateway.gate.continuations:
  Continuation: class(server_id=, server_state=, own_answers=, parked=, asked=, grant=)
  Continuation.asked: attribute
  Continuation.grant: attribute
  Continuation.own_answers: attribute
  Continuation.parked: attribute
  Continuation.server_id: attribute
  Continuation.server_state: attribute
  Continuations: class(keys, once)
  Continuations.open: async def(client, method, params)
  Continuations.seal: def(client, method, params, state)
  Grant: class(id, binding, method, decided_by=, lapses=)
  Grant.binding: attribute
  Grant.decided_by: attribute
  Grant.id: attribute
  Grant.in_record: def()
  Grant.lapses: attribute
  Grant.method: attribute
  LIFETIME_SECONDS: value
  invalid_state: def(why)
gateway.gate.docket:
  Docket: class()
  Docket.decide: async def(policy, request)
gateway.gate.gate:
  Gate: class(views, admission, calls, subscriptions, parking, links, log, settings)
  Gate.call: async def(client, method, params)
  Gate.dismiss: def(listener)
  Gate.instructions: async def(client)
  Gate.list: async def(client, method, params, listener=)
  Gate.method: async def(client, name)
  Gate.reconnect: async def(client, server_name)
  Gate.refuse: async def(who, method, params, reason)
  Gate.roots_changed: async def(client)
  Gate.subscribe: async def(client, listener, params)
  Gate.unsubscribe: async def(listener, uri)
gateway.gate.links:
  Links: class(pool, targets, oauth, registry, sandboxes)
  Links.authorize_tools: def()
  Links.can_reach: def(sandbox, server)
  Links.connect: async def(sandbox, server, client_era)
  Links.key: def(sandbox, server, client_era)
  Links.live: def(sandbox, server, client_era)
  Links.replace: def(sandbox, server, client_era, connection)
  Links.retire_outdated: def()
  Links.server_of: def(key)
gateway.gate.methods:
  CALL_TOOL: value
  COMPLETE: value
  METHODS: value
  Method: class(name, handling, action_type=, kind=, eras=)
  Method.action_type: attribute
  Method.eras: attribute
  Method.handling: attribute
  Method.kind: attribute
  Method.name: attribute
  SUBSCRIBE: value
  is_authorized: def(name)
gateway.gate.outcomes:
  Execution: class(log, decision)
  Execution.__enter__: def()
  Execution.__exit__: def(_kind, error, _traceback)
  Execution.returned: def(result)
gateway.gate.parking:
  ParkedCall: class(sandbox, connection)
  ParkedCall.ask: async def(method, params)
  ParkedCall.cancel: def()
  ParkedCall.connection: attribute
  ParkedCall.id: attribute
  ParkedCall.notify: def(method, params)
  ParkedCall.resume: async def(client, responses)
  ParkedCall.sandbox: attribute
  ParkedCall.start: def(call)
  Parking: class()
  Parking.abandon: def(call_id)
  Parking.abandon_all: def(is_ended)
  Parking.count: def(sandbox_id)
  Parking.park: def(call)
  Parking.take: def(call_id)
gateway.gate.questions:
  CallPeer: class(questions, client, server)
  CallPeer.ask: async def(method, params)
  CallPeer.client: attribute
  CallPeer.notify: def(method, params)
  ELICITATION: value
  NO_ROOTS: value
  Questions: class(views, judge, log)
  Questions.answer: async def(client, server, method, params)
  Questions.checked: async def(client, server, responses)
  Questions.decide: async def(sandbox_id, era, server, method, client=)
  Questions.own_answer: async def(client, server, method, params)
  ROOTS: value
  SAMPLING: value
  unanswerable: def(method)
gateway.gate.rounds:
  Call: class(client, method, params, state, responses, parked=)
  Call.client: attribute
  Call.method: attribute
  Call.params: attribute
  Call.parked: attribute
  Call.responses: attribute
  Call.state: attribute
  Rounds: class(questions, routes, parking, telemetry)
  Rounds.conclude: async def(call, admitted, result)
  Rounds.send: async def(call, admitted)
gateway.gate.rulings:
  Denied: class(ruling, reason=, **more)
  Denied.__bases__: gateway.protocol.RpcError
  Denied.as_tool_result: def()
  Denied.body: attribute
  Denied.code: attribute
  Denied.message: attribute
  Denied.of: def(error)
  Denied.received: def(body)
  Judge: class(keys, vault, telemetry)
  Judge.on_server: def(view, action, server, fields)
  Judge.on_use: async def(view, client, use)
  Judge.without_secrets: def(value)
  MAX_KEYS: value
  MAX_KEY_CHARACTERS: value
  Ruling: class(decision, entry, subject, proceeds)
  Ruling.decision: attribute
  Ruling.entry: attribute
  Ruling.id: attribute
  Ruling.note_approval: def(approval, decision=, reason=)
  Ruling.proceeds: attribute
  Ruling.renew: def()
  Ruling.subject: attribute
  T: value
gateway.gate.subscriptions:
  Subscriptions: class(admission, audience, views, links, pool)
  Subscriptions.close: async def()
  Subscriptions.dismiss: def(listener)
  Subscriptions.restore_soon: def(key)
  Subscriptions.subscribe: async def(client, listener, params)
  Subscriptions.unsubscribe: async def(listener, uri)
  Subscriptions.updated: def(key, params)
  Subscriptions.wanted_of: def(key)
  require_room: def(subscriptions)
gateway.gate.translation:
  UNCACHEABLE: value
  definition_for: def(era, definition)
  error_for: def(era, server_era, method, error)
  not_found_code: def(era)
  question_for: def(era, params)
  result_for: def(era, server_era, method, result)
  without_owned: def(message)
gateway.gate.uris:
  ResourceRoutes: class()
  ResourceRoutes.forget: def(is_removed)
  ResourceRoutes.listing: def(view, kind, uri)
  ResourceRoutes.one_of: def(uri, servers)
  ResourceRoutes.remember_links: def(sandbox_id, server, result)
  ResourceRoutes.server_for: def(view, uri)
  is_normal: def(uri)
gateway.gate.uses:
  Use: class(method, server, name, entity, actions, params, arguments=, input_schema=)
  Use.actions: attribute
  Use.arguments: attribute
  Use.entity: attribute
  Use.input_schema: attribute
  Use.method: attribute
  Use.name: attribute
  Use.params: attribute
  Use.server: attribute
  resolve: def(view, routes, method, params)
gateway.gate.view:
  ACTION_OF: value
  Entry: class(name, item, hidden_because)
  Entry.hidden_because: attribute
  Entry.item: attribute
  Entry.name: attribute
  NAMED_KINDS: value
  Page: class(items, digest, shown, hidden, servers)
  Page.digest: attribute
  Page.hidden: attribute
  Page.items: attribute
  Page.servers: attribute
  Page.shown: attribute
  View: class(sandbox, era, policy, servers, catalogs, given, built_ins)
  View.built_ins: attribute
  View.catalogs: attribute
  View.definition_of: def(entry)
  View.entries: async def(kind, server=)
  View.era: attribute
  View.find: def(kind, name)
  View.given: attribute
  View.hides: def(kind, item)
  View.instructions: async def()
  View.page: async def(kind)
  View.policy: attribute
  View.profile: attribute
  View.sandbox: attribute
  View.servers: attribute
  action_on: def(kind, item)
  owners_of: def(catalogs, kind)
gateway.gate.views:
  Views: class(snapshot, revisions, sandboxes, links, names)
  Views.built_ins: attribute
  Views.forget_removed: def()
  Views.of: async def(sandbox_id, era)
  Views.of_attachable: async def(sandbox_id, era)
  Views.outdate: def()
gateway.gate.watcher:
  Watcher: class(links, views, audience, subscriptions, questions, observations)
  Watcher.audience: attribute
  Watcher.health_changed: def(key, failure)
  Watcher.links: attribute
  Watcher.listing_changed: def(key, connection)
  Watcher.observations: attribute
  Watcher.peer_for: def(key)
  Watcher.questions: attribute
  Watcher.subscriptions: attribute
  Watcher.subscriptions_of: def(key)
  Watcher.views: attribute
gateway.gate.wiring:
  GateParts: class(*, settings, keys, vault, database, snapshot, log, revisions, registry, sandboxes, names, observations, pool, links, telemetry)
  GateParts.admission: attribute
  GateParts.approvals: attribute
  GateParts.audience: attribute
  GateParts.close: async def()
  GateParts.gate: attribute
  GateParts.install: def(built_ins)
  GateParts.subscriptions: attribute
  GateParts.views: attribute
gateway.home:
  Home: class(path)
  Home.announce: def(url)
  Home.create: def()
  Home.database: attribute
  Home.keys: attribute
  Home.owner_token: attribute
  Home.path: attribute
  Home.serving_url: def()
  private_file: def(path, *, replace)
  read_or_create: def(path, make)
  write_private: def(path, content, *, replace=)
gateway.keys:
  KEY_BYTES: value
  KEY_FILES: value
  Keys: class(folder)
  Keys.backup_mac: def(content)
  Keys.digest: def(content)
  Keys.folder: attribute
  Keys.head_mac: def(*fields)
  Keys.state: attribute
  Sealer: class(key)
  Sealer.open: def(sealed, binding)
  Sealer.seal: def(plain, binding)
  missing_keys: def(folder)
  new_key_line: def()
  new_token: def(prefix)
  parse_key: def(path, line)
  token_hash: def(token)
gateway.policy: {}
gateway.policy.arguments:
  Doubt: value
  MAX_DEPTH: value
  MAX_KEYS: value
  MAX_TWO_WAY_PATHS: value
  MAX_VALUES: value
  Path: value
  Unusable: class(path, problem, rule)
  Unusable.__bases__: builtins.Exception
  Unusable.rule: attribute
  contexts: def(reads, arguments, input_schema)
gateway.policy.case_runs:
  Result: class(case, decision=, hidden_because=, failure=, skipped=)
  Result.case: attribute
  Result.decision: attribute
  Result.failure: attribute
  Result.hidden_because: attribute
  Result.skipped: attribute
  Result.status: attribute
  Run: class(results=, unreadable=, unreached=)
  Run.findings: attribute
  Run.results: attribute
  Run.unreached: attribute
  Run.unreadable: attribute
  run_cases: def(policy, files)
gateway.policy.cases:
  Caller: class(name=, profile=, mode=, user=, teams=, repos=, agent=)
  Caller.agent: attribute
  Caller.mode: attribute
  Caller.name: attribute
  Caller.profile: attribute
  Caller.repos: attribute
  Caller.teams: attribute
  Caller.user: attribute
  Case: class(file, line, name, caller, action, resource, arguments, input_schema, time, outcome, rule, listed, only_rules)
  Case.action: attribute
  Case.arguments: attribute
  Case.caller: attribute
  Case.file: attribute
  Case.input_schema: attribute
  Case.line: attribute
  Case.listed: attribute
  Case.name: attribute
  Case.only_rules: attribute
  Case.outcome: attribute
  Case.resource: attribute
  Case.rule: attribute
  Case.time: attribute
  DEFAULT_TIME: value
  Keys: value
  parse_cases: def(file, text)
gateway.policy.checks:
  check_revision: def(files, known=)
gateway.policy.checks.declared:
  Declared: class(entities, profiles, *, is_whole)
  Declared.attribute_names: def(kinds)
  Declared.attributes: attribute
  Declared.built_in: attribute
  Declared.is_whole: attribute
  Declared.profiles: attribute
  Declared.store: attribute
  Declared.tags: attribute
  ENTITY_TYPES: value
  can_be_in: def(kind, other)
gateway.policy.checks.failures:
  actions_of: def(rule)
  check: def(rule, declared)
gateway.policy.checks.flow:
  Branches: value
  Facts: value
  Flow: class(situation, condition)
  Flow.arguments: attribute
  Flow.can_match: attribute
  Flow.must_raise: attribute
  Flow.problems: attribute
  Problem: class(kind, node, detail=)
  Problem.detail: attribute
  Problem.kind: attribute
  Problem.node: attribute
gateway.policy.checks.formatting:
  Formatted: class(files=, findings=)
  Formatted.files: attribute
  Formatted.findings: attribute
  format_files: def(files)
gateway.policy.checks.names:
  check: def(rule, declared)
gateway.policy.checks.operators:
  ANY: value
  CONSTRUCTORS: value
  Types: value
  accepted: def(operator, operands)
  describe: def(types)
  example: def(constructor)
  is_malformed: def(constructor, text)
  refusal: def(operator, operands)
  result_of: def(operator)
  types_of: def(value)
gateway.policy.checks.outranked:
  check: def(rules)
gateway.policy.checks.paths:
  check: def(rules)
gateway.policy.checks.places:
  argument_of: def(node)
  finding_at: def(rule, node, message, severity=)
  has_test: def(path)
  listed: def(names)
gateway.policy.checks.registry:
  Registry: class(known, declared)
  Registry.check: def(rule)
  Registry.check_profiles: def(file, text)
gateway.policy.checks.situation:
  Member: class(presence, value=)
  Member.presence: attribute
  Member.value: attribute
  Path: value
  Situation: class(action, declared, tool=, shape=)
  Situation.action: attribute
  Situation.member: def(path)
  Situation.tag: def(owner, name)
  Situation.variables: attribute
gateway.policy.checks.targets:
  Targets: class(servers, names)
  Targets.names: attribute
  Targets.servers: attribute
  compared_with: def(node, attribute)
  targets_of: def(rule)
gateway.policy.checks.values:
  BOOL: value
  ENTITY: value
  RECORD: value
  Value: class(types, constant=, kind=, ancestors=, items=)
  Value.ancestors: attribute
  Value.constant: attribute
  Value.items: attribute
  Value.kind: attribute
  Value.types: attribute
  any_of: def(results)
  constant: def(value)
  differ_in_type: def(one, other)
  equal: def(one, other)
  is_like: def(text, pattern)
  pieces_of: def(pattern)
  set_of: def(items)
  within: def(one, other)
gateway.policy.decide:
  Question: class(revision, action, selection, readings)
  Question.action: attribute
  Question.readings: attribute
  Question.revision: attribute
  Question.selection: attribute
  Request: class(principal, action, resource, arguments=, input_schema=, time=)
  Request.action: attribute
  Request.arguments: attribute
  Request.input_schema: attribute
  Request.principal: attribute
  Request.resource: attribute
  Request.time: attribute
  answer: def(questions)
  cedar_contexts: def(selection, request, *, with_time=)
  decide: def(policy, request)
  pose: def(policy, request)
gateway.policy.decision:
  DEFAULT_DENY: value
  Decision: class(outcome, revision, rules=, reason=, errors=, code=, operator_only=)
  Decision.code: attribute
  Decision.errors: attribute
  Decision.operator_only: attribute
  Decision.outcome: attribute
  Decision.reason: attribute
  Decision.revision: attribute
  Decision.rule: attribute
  Decision.rules: attribute
  DenialCode: class
  DenialCode.DEFAULT_DENY: attribute
  DenialCode.EVALUATION_FAILED: attribute
  DenialCode.INVALID_REQUEST: attribute
  DenialCode.POLICY_DENY: attribute
  Outcome: class
  Outcome.ALLOW: attribute
  Outcome.APPROVAL: attribute
  Outcome.DENY: attribute
  Outcome.strictness: attribute
gateway.policy.entities:
  EntityStore: class(declared, named_in_rules)
  EntityStore.ancestors: def(entity)
  EntityStore.for_request: def(principal, resource, literals)
  uid_of: def(reference)
gateway.policy.entity_files:
  PARENT_TYPES: value
  check_hierarchy: def(entities, places)
  parse_entities: def(file, text)
gateway.policy.evaluation:
  Evaluation: value
  EvaluationFailed: class
  EvaluationFailed.__bases__: builtins.Exception
  evaluate: def(request, policies, entities)
  evaluate_all: def(requests, policies, entities)
  without_values: def(error)
gateway.policy.explain:
  Result: value
  RuleTrace: class(id, effect, file, line, result, condition=, error=)
  RuleTrace.condition: attribute
  RuleTrace.effect: attribute
  RuleTrace.error: attribute
  RuleTrace.file: attribute
  RuleTrace.id: attribute
  RuleTrace.line: attribute
  RuleTrace.result: attribute
  cedar_text: def(expression)
  trace: def(policy, request)
gateway.policy.expressions:
  CONTEXT: value
  Expression: value
  'TRUE': value
  access: def(base, *names)
  balanced: def(expression)
  binary: def(operator, left, right)
  chain: def(operator, items)
  children: def(expression)
  entity_literal: def(expression)
  entity_literals: def(expression)
  operands: def(operator, expression)
  parts: def(expression)
  path_of: def(expression)
  policy_set: def(policies)
  walk: def(expression)
  with_children: def(expression, change)
gateway.policy.findings:
  Finding: class(file, line, message, severity=)
  Finding.file: attribute
  Finding.line: attribute
  Finding.message: attribute
  Finding.severity: attribute
  Rejected: class(file, line, message)
  Rejected.__bases__: builtins.Exception
  Rejected.finding: attribute
  Severity: value
gateway.policy.index:
  ALWAYS: value
  Fact: value
  RuleIndex: class(rules, types, *, any_uri)
  RuleIndex.facts: def(variable, entity, ancestors)
  RuleIndex.groups: attribute
gateway.policy.listing:
  hidden_because: def(policy, principal, action, item, *, any_uri=)
  sure_denial: def(prospects)
gateway.policy.partial:
  ERROR: value
  'FALSE': value
  Prospect: class(rule, results, unknown_parts)
  Prospect.results: attribute
  Prospect.rule: attribute
  Prospect.unknown_parts: attribute
  RuleGroup: class(rules, unknowns)
  RuleGroup.literals: attribute
  RuleGroup.prospects: def(request, entities)
  'TRUE': value
  Unknowns: class(arguments, time, uri=)
  Unknowns.arguments: attribute
  Unknowns.time: attribute
  Unknowns.uri: attribute
gateway.policy.profiles:
  Mode: value
  Profile: class(mode=, servers=, enforcement=, record_arguments=)
  Profile.admits: def(server)
  Profile.enforcement: attribute
  Profile.mode: attribute
  Profile.record_arguments: attribute
  Profile.servers: attribute
  parse_profiles: def(file, text)
gateway.policy.reads:
  DECIMAL_METHODS: value
  DECIMAL_VIEW: value
  Read: class(whole=, has_tested=, compared_with=, keys=, element=, rule=, shape=)
  Read.at: def(path, rule)
  Read.compare_with: def(literal)
  Read.compared_with: attribute
  Read.element: attribute
  Read.elements: def()
  Read.has_tested: attribute
  Read.keys: attribute
  Read.rule: attribute
  Read.shape: attribute
  Read.whole: attribute
  VIEWS: value
  collect: def(expression, context, rule)
  with_decimal_view: def(expression, *, as_decimal=)
gateway.policy.revision:
  Compiled: class(rules=, entities=, profiles=, findings=)
  Compiled.collecting: def()
  Compiled.entities: attribute
  Compiled.errors: attribute
  Compiled.findings: attribute
  Compiled.profiles: attribute
  Compiled.rules: attribute
  compile_revision: def(files)
  files_in_role: def(files, role)
  role_of: def(path)
gateway.policy.rules:
  ANNOTATIONS: value
  MAX_BRACKET_DEPTH: value
  Rule: class(id, file, line, text, effect, actions, condition, reason=, approval=, operator_only=, profile=)
  Rule.actions: attribute
  Rule.approval: attribute
  Rule.condition: attribute
  Rule.effect: attribute
  Rule.file: attribute
  Rule.id: attribute
  Rule.line: attribute
  Rule.operator_only: attribute
  Rule.profile: attribute
  Rule.reason: attribute
  Rule.text: attribute
  parse_rule: def(file, statement, profile)
  parse_statement: def(file, statement)
gateway.policy.schemas:
  SchemaTooComplex: class
  SchemaTooComplex.__bases__: builtins.Exception
  Shape: class(root, alternatives=, work=)
  Shape.admits: def(value)
  Shape.can_serve_again: def(root)
  Shape.declares: def(name)
  Shape.default: attribute
  Shape.item: def()
  Shape.key: def(name)
  Shape.keys: attribute
  Shape.types: attribute
  json_type: def(value)
gateway.policy.selection:
  Policy: class(revision, compiled, kept=)
  Policy.entities: attribute
  Policy.forget: def(principal)
  Policy.prepare: def()
  Policy.profiles: attribute
  Policy.prospects: def(principal, action, resource, *, any_uri=)
  Policy.revision: attribute
  Policy.rules: attribute
  Policy.select: def(principal, action, resource)
  Selection: class(prospects, request, entities)
  Selection.conclusions: attribute
  Selection.entities: attribute
  Selection.fixed_decision: attribute
  Selection.policies: attribute
  Selection.reads: attribute
  Selection.reads_time: attribute
  Selection.request: attribute
  Selection.rules: attribute
  Selection.varies: attribute
  cedar_request: def(principal, action, resource)
gateway.policy.source:
  Statement: class(line, text)
  Statement.bracket_depth: def()
  Statement.line: attribute
  Statement.line_of: def(word)
  Statement.text: attribute
  Statement.tokens: def()
  TOKEN: value
  statements: def(text)
gateway.policy.vocabulary:
  ACTION: value
  ACTIONS: value
  ATTRIBUTES: value
  Action: class(resource_type, principal_type=, takes_arguments=, needs_permit=, hidden_by=)
  Action.hidden_by: attribute
  Action.needs_permit: attribute
  Action.principal_type: attribute
  Action.resource_type: attribute
  Action.takes_arguments: attribute
  Entity: class(uid, attributes=, parents=, server=)
  Entity.attributes: attribute
  Entity.from_record: def(described)
  Entity.parents: attribute
  Entity.server: attribute
  Entity.to_record: def()
  Entity.uid: attribute
  PRIMORDIAL: value
  PROFILE: value
  PROMPT: value
  REPOSITORY: value
  RESOURCE: value
  SANDBOX: value
  SERVER: value
  SERVER_GROUP: value
  TEAM: value
  TOOL: value
  USER: value
  Uid: class(type, id)
  Uid.id: attribute
  Uid.to_json: def()
  Uid.type: attribute
  primordial: def(name)
  prompt: def(owner, name)
  resource: def(owner, uri)
  sandbox: def(name, profile=, mode=, *, agent=, user=, teams=, repositories=)
  server: def(name, kind=, identity_url=, *, requires_oauth=, command=, args=)
  tool: def(owner, definition, *, reviewed)
  user: def(name, teams=)
gateway.policy.yaml_files:
  MAX_DEPTH: value
  MAX_VALUES: value
  Node: class(file, node, key=)
  Node.choice: def(*choices)
  Node.file: attribute
  Node.flag: def()
  Node.is_list: attribute
  Node.is_mapping: attribute
  Node.items: def()
  Node.json: attribute
  Node.key: attribute
  Node.line: attribute
  Node.mapping: def(known=)
  Node.parse: def(file, text)
  Node.reject: def(problem)
  Node.text: def()
  Node.texts: def()
gateway.primordials: {}
gateway.primordials.calling:
  CallingTools: class(gate, views, sandboxes, scripts)
  CallingTools.execute: async def(client, arguments, continued)
  CallingTools.make_script_tool: async def(client, arguments)
  CallingTools.run_script: async def(client, name, arguments)
gateway.primordials.definitions:
  ADD: value
  CODE_MODE: value
  CONFIG_SET: value
  EXEC: value
  FIND: value
  authorize_tool: def(name, server)
  check_arguments: def(definition, arguments)
  script_tool: def(name, tools)
gateway.primordials.results:
  as_result: def(value)
gateway.primordials.scripts: {}
gateway.primordials.scripts.engine:
  Channel: class(longest)
  Channel.payloads: def(kind)
  Channel.send: def(kind, payload=)
  Ending: value
  Script: class(channel, job)
  Script.run: def()
  main: def()
gateway.primordials.scripts.execution:
  Call: value
  Execution: class(tools, call, settings)
  Execution.cancel_calls: async def()
  Execution.logs: attribute
  Execution.run: async def(worker, code)
  Execution.worker_is_reusable: attribute
gateway.primordials.scripts.runner:
  ScriptError: class(message, **details)
  ScriptError.__bases__: gateway.errors.GatewayError
  ScriptError.details: attribute
  ScriptError.message: attribute
  ScriptError.status: attribute
  ScriptResult: class(value, logs)
  ScriptResult.logs: attribute
  ScriptResult.value: attribute
  Scripts: class(processes, settings)
  Scripts.close: async def()
  Scripts.run: async def(sandbox_id, code, tools, call, timeout)
gateway.primordials.scripts.worker:
  Worker: class(sandbox_id, processes, settings)
  Worker.ended: async def()
  Worker.is_alive: attribute
  Worker.kill: def()
  Worker.receive: async def()
  Worker.sandbox_id: attribute
  Worker.send: def(kind, payload)
  Worker.start: async def()
gateway.primordials.search:
  Candidate: class(name, description, tools, facts)
  Candidate.description: attribute
  Candidate.facts: attribute
  Candidate.name: attribute
  Candidate.tools: attribute
  search: def(candidates, query)
gateway.primordials.servers:
  ServerTools: class(gate, views, sandboxes, registrations, oauth, gateway_url)
  ServerTools.add: async def(client, arguments)
  ServerTools.authorize: async def(client, server)
  ServerTools.find: async def(client, arguments)
  ServerTools.set_config: async def(client, arguments)
gateway.primordials.service:
  Primordials: class(views, servers, calling)
  Primordials.offered: def(sandbox, profile, servers)
  Primordials.run: async def(client, name, arguments, continued)
gateway.protocol:
  DENIED: value
  Era: value
  HANDSHAKE_VERSIONS: value
  HEADER_MISMATCH: value
  INTERNAL_ERROR: value
  INVALID_PARAMS: value
  INVALID_REQUEST: value
  Json: value
  LOG_LEVELS: value
  MALFORMED: value
  MAX_SERVER_MARKS: value
  META_CAPABILITIES: value
  META_CLIENT: value
  META_DECISION: value
  META_LOG_LEVEL: value
  META_PREFIX: value
  META_SERVER: value
  META_SUBSCRIPTION: value
  META_VERSION: value
  METHOD_NOT_FOUND: value
  MISSING_CAPABILITY: value
  PARSE_ERROR: value
  RESOURCE_NOT_FOUND: value
  RequestId: value
  RpcError: class(code, message, data=)
  RpcError.__bases__: builtins.Exception
  RpcError.body: attribute
  RpcError.code: attribute
  RpcError.message: attribute
  RpcError.of: def(error)
  RpcError.received: def(body)
  SERVER_HANDSHAKE_VERSIONS: value
  STATELESS_VERSION: value
  UNSUPPORTED_VERSION: value
  URL_ELICITATION_REQUIRED: value
  as_object: def(value)
  asks_for_input: def(result)
  canonical: def(obj, /)
  collector_paused: def()
  decode: def(buf, /)
  decode_within: def(content, max_depth)
  encode: def(obj, /)
  field: def(result, key)
  is_dense: def(content)
  marks_in: def(content)
  notification: def(method, params=)
  one_line: def(message)
  request: def(request_id, method, params)
  response: def(request_id, outcome)
  tool_error: def(text)
  without_owned_meta: def(meta)
gateway.proxy: {}
gateway.proxy.bridge:
  Bridge: class(link, write)
  Bridge.finish: async def()
  Bridge.refuse: async def(request_id, code, problem)
  Bridge.take: async def(line)
gateway.proxy.forwarder:
  Forwarder: class(link, hosts)
  Forwarder.__call__: async def(scope, receive, send)
  Forwarder.hang_up: def()
  PATH: value
gateway.proxy.link:
  Link: class(url, token)
  Link.close: async def()
  Link.exchange: def(method, headers, content=)
  Link.from_environment: def(environment)
  TOKEN_VARIABLE: value
  URL_VARIABLE: value
  is_event_stream: def(response)
  request_id_of: def(message)
gateway.proxy.listeners:
  Listening: value
  listen: def(address)
gateway.proxy.routing:
  Routing: class()
  Routing.headers: async def(request)
  Routing.learn: def(answer)
  Routing.schema_of: def(name)
  stateless_version: def(message)
gateway.proxy.server:
  in_background: def(link, address=)
  serve: def(link, address, on_ready, allowed_hosts=)
gateway.proxy.stdio:
  serve: def(link, source=, sink=)
gateway.registry: {}
gateway.registry.catalog:
  Catalog: class(server, listing)
  Catalog.items: attribute
  Catalog.listing: attribute
  Catalogs: class()
  Catalogs.of: def(server, era, listing)
  Item: class(server, name, definition, entity)
  Item.definition: attribute
  Item.entity: attribute
  Item.name: attribute
  Item.server: attribute
  NOTHING_LISTED: value
gateway.registry.checks:
  check_header_name: def(name)
  check_header_value: def(name, value)
  check_repositories: def(names)
  check_variable_name: def(name)
  check_variable_value: def(name, value)
  find_executable: def(command, args, folder)
  parse_url: def(text)
gateway.registry.credentials:
  Credentials: class(vault, servers, surveys, log)
  Credentials.adopt: def(connection, draft)
  Credentials.drop_literals: def(connection, server, but=)
  Credentials.presence: def(server)
  Credentials.remove: async def(name, username)
  Credentials.rotate_key: async def(username, *, discard_unreadable)
  Credentials.secrets: attribute
  Credentials.set: async def(name, value, username)
  server_of_secret: def(name)
gateway.registry.drafts:
  Draft: class(definition, literals=, notes=)
  Draft.change: def(**fields)
  Draft.definition: attribute
  Draft.literals: attribute
  Draft.notes: attribute
  Draft.point_at_command: def(command, args, folder)
  Draft.point_at_url: def(url)
  Draft.set_env: def(given)
  Draft.set_headers: def(given)
  apply_options: def(draft, given)
  check_address: def(given, *, is_new)
  check_removals: def(definition, given)
gateway.registry.lookup:
  change_record: def(change, server, username, **more)
  no_such_server: def(name, known)
  stored_server: def(servers, connection, name)
gateway.registry.npx: {}
gateway.registry.npx.cache:
  NpxCache: class(folder, processes, settings)
  NpxCache.close: async def()
  NpxCache.prepare: async def(server, local)
  NpxCache.under_way: def()
  logger: value
  npx_advice: def(definition)
gateway.registry.npx.command:
  NpxCommand: class(packages, bin, args)
  NpxCommand.args: attribute
  NpxCommand.bin: attribute
  NpxCommand.packages: attribute
  Package: class(name, version=)
  Package.is_exact: attribute
  Package.name: attribute
  Package.version: attribute
  default_bin: def(package_name, bins)
  parse: def(executable, args)
gateway.registry.npx.folders:
  Finished: class(links, default_bin)
  Finished.default_bin: attribute
  Finished.links: attribute
  Folders: class(root)
  Folders.count: def()
  Folders.create: def(key)
  Folders.intact: def(key)
  Folders.prune: def(newest, keep)
  Folders.turn: def(key)
  Install: class(path)
  Install.bins: attribute
  Install.default_bin: attribute
  Install.discard: def()
  Install.finish: def(default_bin)
  Install.path: attribute
gateway.registry.npx.npm:
  NpmRun: class(packages, local)
  NpmRun.default_bin: def(folder)
  NpmRun.install_into: async def(folder, processes)
  NpmRun.key: attribute
  NpmRun.label: attribute
  NpmRun.last_lines: def()
  NpmRun.packages: attribute
  NpmRun.requests: attribute
  NpmRun.servers: attribute
  NpmRun.started: attribute
gateway.registry.npx.surroundings:
  only_npx_can_tell: def(command, local)
gateway.registry.oauth: {}
gateway.registry.oauth.bearer:
  StoredBearer: class(shelves, client_for)
  StoredBearer.replace: async def(rejected, challenge)
  StoredBearer.token: async def()
gateway.registry.oauth.client:
  Client: class(shelf, to_server, to_issuer)
  Client.access_token: async def(issuer, rejected, header)
  Client.finish: async def(issuer, callback_url)
  Client.revoke: async def(stored)
  Client.start: async def(redirect_uri, scopes)
gateway.registry.oauth.discovery:
  NO_ANSWER: value
  Network: class(resolver=, public_only=)
  Network.challenge: async def(url)
  Network.client: def()
  Network.first_document: async def(urls, field)
  Network.is_public: async def(url)
  Network.offers_metadata: async def(url, challenge)
  Network.public_only: attribute
  Network.resolver: attribute
  Network.resource_metadata: async def(url, challenge)
  Network.towards_issuer: async def(definition)
  Network.towards_server: async def(definition)
  is_url: def(given)
  well_known: def(url, name)
gateway.registry.oauth.failures:
  NotAuthorized: class(server, cause=)
  NotAuthorized.__bases__: gateway.upstream.failures.NeedsAuth
  NotAuthorized.challenge: attribute
  NotAuthorized.details: attribute
  NotAuthorized.message: attribute
  NotAuthorized.outcome: attribute
  NotAuthorized.problem: attribute
  NotAuthorized.status: attribute
gateway.registry.oauth.grants:
  Grant: class(tokens, failure=)
  Grant.failure: attribute
  Grant.is_alive: attribute
  Grant.is_expired: attribute
  Grant.issuer: attribute
  Grant.may_need_refresh: attribute
  Grant.tokens: attribute
  parse_grant: def(stored)
gateway.registry.oauth.service:
  AuthState: value
  CALLBACK_PATH: value
  OAuth: class(storage, network=)
  OAuth.bearer: async def(server, holder)
  OAuth.begin: async def(server, username, port, scopes=)
  OAuth.begin_at: async def(server, username, redirect_uri)
  OAuth.begin_for: async def(server, holder, gateway_url)
  OAuth.detect: async def(draft)
  OAuth.finish: async def(callback_url, begun_by=)
  OAuth.forget: def(connection, server)
  OAuth.forget_holder: def(connection, holder)
  OAuth.has_own_tokens: def(server, holder)
  OAuth.is_authorized: def(server, holder=)
  OAuth.remove: async def(server, username)
  OAuth.state: def(server)
gateway.registry.oauth.shelf:
  Shelf: class(storage, server, holder, granter=)
  Shelf.clear: async def(username)
  Shelf.compare_and_set: async def(key, expected, value, ttl, /)
  Shelf.get: async def(key, /)
  Shelf.grant: def()
  Shelf.holder: attribute
  Shelf.read: async def(label)
  Shelf.server: attribute
  Shelf.storage: attribute
  Shelf.swap: async def(label, expected, value, ttl=)
  Storage: class(vault, servers, database, log)
  Storage.database: attribute
  Storage.delete: def(connection, matches)
  Storage.log: attribute
  Storage.servers: attribute
  Storage.sweep: def(connection, prefix)
  Storage.unexpired: def(name, secret)
  Storage.vault: attribute
  TOKENS: value
  digest: def(text)
  holder_label: def(holder)
gateway.registry.oauth.steps:
  Steps: class(options, to_server, to_issuer)
  Steps.asked_scopes: attribute
  Steps.discover: async def(ctx, /)
  Steps.select_scopes: async def(ctx, discovery, /)
  challenge_of: def(url, header)
  choose_scopes: def(asked, registered, required, advertised)
  given_metadata: async def(network, given)
  require_public: async def(network, metadata)
  secret_destination: def(issuer, given)
gateway.registry.oauth.tickets:
  Ticket: class(server, holder, username, issuer)
  Ticket.holder: attribute
  Ticket.issuer: attribute
  Ticket.server: attribute
  Ticket.username: attribute
  issue: async def(shelf, state, username, issuer)
  redeem: async def(storage, callback_url, begun_by)
gateway.registry.observations:
  Observations: class(servers, log, settings)
  Observations.saw_health: def(server, error)
  Observations.saw_listing: def(server, listing)
  Observations.settled: async def()
gateway.registry.pins:
  Change: class(tool, pinned, seen)
  Change.diff: def()
  Change.pinned: attribute
  Change.seen: attribute
  Change.tool: attribute
  accepted: def(server, digests)
  changes: def(server)
  digest_of_changes: def(server)
  with_listing: def(server, probed)
gateway.registry.placeholders:
  NAME: value
  as_literal: def(text)
  config_keys_in: def(text)
  fill: def(template, secret, config)
  fill_argument: def(argument, config)
  secrets_in: def(template)
  take_literals: def(label, value)
gateway.registry.registration:
  Registrations: class(revisions, log)
  Registrations.require_allowed: async def(server, user, who=)
gateway.registry.server:
  Definition: class(*, name, identity_url, description=, repos=, shared=, timeout=, config_keys=, source=, url=, transport=, http2=, public_only=, skip_ssrf_check=, headers=, oauth=, command=, executable=, args=, dir=, env=, image=)
  Definition.args: attribute
  Definition.command: attribute
  Definition.config_keys: attribute
  Definition.description: attribute
  Definition.destination: attribute
  Definition.dir: attribute
  Definition.entity: def(config=)
  Definition.env: attribute
  Definition.executable: attribute
  Definition.filled_args: def(config)
  Definition.headers: attribute
  Definition.http2: attribute
  Definition.identity_url: attribute
  Definition.image: attribute
  Definition.kind: attribute
  Definition.name: attribute
  Definition.oauth: attribute
  Definition.public_only: attribute
  Definition.repos: attribute
  Definition.secret_name: def(short_name)
  Definition.secret_names: def()
  Definition.shared: attribute
  Definition.skip_ssrf_check: attribute
  Definition.source: attribute
  Definition.timeout: attribute
  Definition.transport: attribute
  Definition.url: attribute
  Failure: class(message, stderr=)
  Failure.message: attribute
  Failure.stderr: attribute
  OAuthOptions: class(*, client_id=, authorization_server=, scopes=, resource=, callback_port=)
  OAuthOptions.authorization_server: attribute
  OAuthOptions.callback_port: attribute
  OAuthOptions.client_id: attribute
  OAuthOptions.resource: attribute
  OAuthOptions.scopes: attribute
  Server: class(*, id, definition, revision=, credential_changes=, enabled=, listings=, pinned=, unreviewed=, failure=, stderr=)
  Server.credential_changes: attribute
  Server.definition: attribute
  Server.enabled: attribute
  Server.entity: attribute
  Server.era_for: def(client_era)
  Server.failure: attribute
  Server.id: attribute
  Server.listings: attribute
  Server.name: attribute
  Server.pinned: attribute
  Server.revision: attribute
  Server.stderr: attribute
  Server.unreviewed: attribute
  Server.version: attribute
  digest_of: def(tool)
  tools_by_digest: def(listings)
gateway.registry.service:
  Registry: class(servers, sources, oauth, registrations, credentials, surveys, log)
  Registry.add: async def(specs, user, vet)
  Registry.edit: async def(name, update, user, vet)
  Registry.get: def(name)
  Registry.known_tools: def()
  Registry.on_remove: attribute
  Registry.remove: async def(name, username)
  Registry.servers: attribute
  Vet: value
gateway.registry.sources: {}
gateway.registry.sources.adoption:
  adopt: def(draft, given, manifest)
  with_only_image: def(manifest, image)
gateway.registry.sources.configs:
  ImportedSpec: class(*, description=, repos=, shared=, timeout=, config_keys=, url=, local=, headers=, skip_ssrf_check=, disable_http2=, client_id=, oauth_authorization_server=, scopes=, resource=, callback_port=, command=, args=, dir=, env=, name, disabled=, public_only=, notes=)
  ImportedSpec.args: attribute
  ImportedSpec.callback_port: attribute
  ImportedSpec.client_id: attribute
  ImportedSpec.command: attribute
  ImportedSpec.config_keys: attribute
  ImportedSpec.description: attribute
  ImportedSpec.dir: attribute
  ImportedSpec.disable_http2: attribute
  ImportedSpec.disabled: attribute
  ImportedSpec.env: attribute
  ImportedSpec.headers: attribute
  ImportedSpec.local: attribute
  ImportedSpec.name: attribute
  ImportedSpec.notes: attribute
  ImportedSpec.oauth_authorization_server: attribute
  ImportedSpec.public_only: attribute
  ImportedSpec.repos: attribute
  ImportedSpec.resource: attribute
  ImportedSpec.scopes: attribute
  ImportedSpec.shared: attribute
  ImportedSpec.skip_ssrf_check: attribute
  ImportedSpec.timeout: attribute
  ImportedSpec.url: attribute
  about_entry: def(name)
  read_config: def(text, folder, **options)
  rehearse: def(spec, vet)
gateway.registry.sources.documents:
  Model: value
  Shape: class()
  read_json: def(text, what)
  read_json_or_yaml: def(text, what)
  shaped: def(model, document, what)
  shown: def(name)
  text_of: def(content, what)
gateway.registry.sources.downloads:
  Download: class(url, status, headers, content)
  Download.body: def(what)
  Download.content: attribute
  Download.headers: attribute
  Download.status: attribute
  Download.url: attribute
  Downloads: class(settings, resolver, *, skip_check, public=)
  Downloads.get: async def(url, headers=, seconds=)
  Downloads.max_bytes: attribute
  Downloads.public_only: attribute
gateway.registry.sources.entries:
  Translation: class(name, folder, *, is_opencode)
  Translation.fields: def(given)
  Values: value
gateway.registry.sources.images:
  HardenedImage: class(reference, registry_url, downloads)
  HardenedImage.resolve: async def()
gateway.registry.sources.inputs:
  Piece: value
  Wanted: class(name, required=)
  Wanted.name: attribute
  Wanted.required: attribute
  Wanted.secret: attribute
  expand: def(text, variables, *, all_secret=)
  is_left_out: def(declared, pieces)
  pieces_of: def(declared, name)
  template_of: def(pieces)
  templates: def(inputs, flag, notes)
  wanted_in: def(pieces)
gateway.registry.sources.manifest:
  Input: class(*, name=, type=, valueHint=, value=, default=, isRequired=, isSecret=, variables=)
  Input.default: attribute
  Input.is_required: attribute
  Input.is_secret: attribute
  Input.name: attribute
  Input.type: attribute
  Input.value: attribute
  Input.value_hint: attribute
  Input.variables: attribute
  Inputs: value
  Manifest: class(*, description=, status=, remotes=, packages=)
  Manifest.description: attribute
  Manifest.package: def(*kinds)
  Manifest.packages: attribute
  Manifest.remote: def()
  Manifest.remotes: attribute
  Manifest.status: attribute
  Package: class(*, registryType, identifier, registryBaseUrl=, version=, transport=, runtimeArguments=, packageArguments=, environmentVariables=)
  Package.environment_variables: attribute
  Package.identifier: attribute
  Package.package_arguments: attribute
  Package.registry_base_url: attribute
  Package.registry_type: attribute
  Package.runtime_arguments: attribute
  Package.transport: attribute
  Package.version: attribute
  Transport: class(*, type=, url=, headers=, variables=)
  Transport.headers: attribute
  Transport.type: attribute
  Transport.url: attribute
  Transport.variables: attribute
  is_manifest: def(document)
  read_manifest: def(document)
gateway.registry.sources.packages:
  RUNNERS: value
  command_line: def(package, variable_names)
  image_of: def(package)
  variables_of: def(package, notes)
gateway.registry.sources.service:
  Sources: class(settings, resolver=)
  Sources.fetch_config: async def(url, *, skip_check)
  Sources.resolve: async def(draft, given)
gateway.registry.spec:
  Description: value
  Port: value
  ServerFields: class(*, description=, repos=, shared=, timeout=, config_keys=, url=, local=, headers=, skip_ssrf_check=, disable_http2=, client_id=, oauth_authorization_server=, scopes=, resource=, callback_port=, command=, args=, dir=, env=)
  ServerFields.args: attribute
  ServerFields.callback_port: attribute
  ServerFields.client_id: attribute
  ServerFields.command: attribute
  ServerFields.config_keys: attribute
  ServerFields.description: attribute
  ServerFields.dir: attribute
  ServerFields.disable_http2: attribute
  ServerFields.env: attribute
  ServerFields.headers: attribute
  ServerFields.local: attribute
  ServerFields.oauth_authorization_server: attribute
  ServerFields.repos: attribute
  ServerFields.resource: attribute
  ServerFields.scopes: attribute
  ServerFields.shared: attribute
  ServerFields.skip_ssrf_check: attribute
  ServerFields.timeout: attribute
  ServerFields.url: attribute
  ServerSpec: class(*, description=, repos=, shared=, timeout=, config_keys=, url=, local=, headers=, skip_ssrf_check=, disable_http2=, client_id=, oauth_authorization_server=, scopes=, resource=, callback_port=, command=, args=, dir=, env=, name, disabled=)
  ServerSpec.args: attribute
  ServerSpec.callback_port: attribute
  ServerSpec.client_id: attribute
  ServerSpec.command: attribute
  ServerSpec.config_keys: attribute
  ServerSpec.description: attribute
  ServerSpec.dir: attribute
  ServerSpec.disable_http2: attribute
  ServerSpec.disabled: attribute
  ServerSpec.env: attribute
  ServerSpec.headers: attribute
  ServerSpec.local: attribute
  ServerSpec.name: attribute
  ServerSpec.oauth_authorization_server: attribute
  ServerSpec.repos: attribute
  ServerSpec.resource: attribute
  ServerSpec.scopes: attribute
  ServerSpec.shared: attribute
  ServerSpec.skip_ssrf_check: attribute
  ServerSpec.timeout: attribute
  ServerSpec.url: attribute
  ServerUpdate: class(*, description=, repos=, shared=, timeout=, config_keys=, url=, local=, headers=, skip_ssrf_check=, disable_http2=, client_id=, oauth_authorization_server=, scopes=, resource=, callback_port=, command=, args=, dir=, env=, revision=, enabled=)
  ServerUpdate.args: attribute
  ServerUpdate.callback_port: attribute
  ServerUpdate.client_id: attribute
  ServerUpdate.command: attribute
  ServerUpdate.config_keys: attribute
  ServerUpdate.description: attribute
  ServerUpdate.dir: attribute
  ServerUpdate.disable_http2: attribute
  ServerUpdate.enabled: attribute
  ServerUpdate.env: attribute
  ServerUpdate.headers: attribute
  ServerUpdate.local: attribute
  ServerUpdate.oauth_authorization_server: attribute
  ServerUpdate.repos: attribute
  ServerUpdate.resource: attribute
  ServerUpdate.revision: attribute
  ServerUpdate.scopes: attribute
  ServerUpdate.shared: attribute
  ServerUpdate.skip_ssrf_check: attribute
  ServerUpdate.timeout: attribute
  ServerUpdate.url: attribute
  Timeout: value
  Values: value
gateway.registry.status:
  State: value
  Status: class(status, detail, next_step=)
  Status.detail: attribute
  Status.next_step: attribute
  Status.status: attribute
  Statuses: class(vault, oauth)
  Statuses.obstacle: def(server, holder=, unstored=)
  Statuses.of: def(server)
gateway.registry.surveys:
  Surveys: class(servers, statuses, targets, processes, log, settings)
  Surveys.accept: async def(server, digest, username)
  Surveys.refresh: async def(name, username, holder=)
  Surveys.take: async def(server, holder=, unstored=)
gateway.registry.targets:
  Targets: class(vault, oauth, npx)
  Targets.resolve: async def(server, *, config=, holder=, unstored=)
  cannot_run: def(definition)
  fill_values: def(definition, secrets, config)
gateway.registry.wiring:
  RegistryParts: class(*, settings, home, keys, database, snapshot, log, revisions, processes)
  RegistryParts.credentials: attribute
  RegistryParts.npx: attribute
  RegistryParts.oauth: attribute
  RegistryParts.observations: attribute
  RegistryParts.registrations: attribute
  RegistryParts.registry: attribute
  RegistryParts.sources: attribute
  RegistryParts.statuses: attribute
  RegistryParts.stored: attribute
  RegistryParts.surveys: attribute
  RegistryParts.targets: attribute
  RegistryParts.vault: attribute
gateway.reporting: {}
gateway.reporting.activity:
  Activity: class(since, until, step, buckets, calls, denials, held)
  Activity.allowed: attribute
  Activity.buckets: attribute
  Activity.calls: attribute
  Activity.denials: attribute
  Activity.held: attribute
  Activity.scale: attribute
  Activity.since: attribute
  Activity.step: attribute
  Activity.step_name: attribute
  Activity.until: attribute
  Bucket: class(start, calls=, denials=, held=)
  Bucket.allowed: attribute
  Bucket.calls: attribute
  Bucket.denials: attribute
  Bucket.held: attribute
  Bucket.start: attribute
  over_time: def(connection, since, until, filters=)
gateway.reporting.exports:
  Export: class(chunks, media_type, lines, is_proof)
  Export.chunks: attribute
  Export.is_proof: attribute
  Export.lines: attribute
  Export.media_type: attribute
  Format: value
  export: def(database, connection, filters, form, checkpoint)
gateway.reporting.feed:
  Feed: class(database, folder, file_bytes)
  Feed.advance: def()
  Feed.close: async def()
  Feed.follow: async def(is_serving)
  logger: value
gateway.reporting.ocsf:
  VERSION: value
  event: def(entry)
  lines: def(entries)
gateway.reporting.paging:
  Page: class(records, outcomes, older, newer, head)
  Page.head: attribute
  Page.newer: attribute
  Page.older: attribute
  Page.outcomes: attribute
  Page.records: attribute
  page: def(connection, filters, limit=, *, before=, after=)
gateway.reporting.report:
  Listing: class(rows, total)
  Listing.rows: attribute
  Listing.total: attribute
  MAX_ROWS: value
  render: def(connection, filters, verdict)
gateway.reporting.service:
  Reporting: class(database, log, evidence)
  Reporting.export: async def(filters, form=)
  Reporting.report: async def(filters)
  Reporting.search: async def(filters, limit=, *, before=, after=)
  Reporting.show: async def(reference)
gateway.reporting.spreadsheet:
  COLUMNS: value
  HEADER: value
  rows: def(entries)
gateway.reporting.trail:
  RuleText: class(file, line, text)
  RuleText.file: attribute
  RuleText.line: attribute
  RuleText.text: attribute
  Step: class(record, result, outcome, inner)
  Step.inner: attribute
  Step.outcome: attribute
  Step.record: attribute
  Step.result: attribute
  Trail: class(call, approval, parents, rules, notes)
  Trail.approval: attribute
  Trail.call: attribute
  Trail.notes: attribute
  Trail.parents: attribute
  Trail.rules: attribute
  trail: def(connection, reference)
gateway.revisions: {}
gateway.revisions.child:
  main: def()
gateway.revisions.compiler:
  RevisionRejected: class(findings)
  RevisionRejected.__bases__: gateway.errors.InvalidInput
  RevisionRejected.details: attribute
  RevisionRejected.message: attribute
  RevisionRejected.status: attribute
  check_limits: def(files, settings)
  compile_in_child: def(files, *, check=, known=)
  format_in_child: def(files)
gateway.revisions.folder:
  PARTS: value
  files_under: def(top)
  fingerprint: def(folder)
  normalized: def(files)
  read_folder: def(folder, settings)
  read_text: def(path)
  revision_id: def(files)
  starter_folder: def()
  write_starter: def(folder)
gateway.revisions.follower:
  FolderFollower: class(path, revisions, settings)
  FolderFollower.follow: async def()
  FolderFollower.start: async def()
  logger: value
gateway.revisions.history:
  Event: class(revision, status, timestamp, username, findings)
  Event.findings: attribute
  Event.revision: attribute
  Event.status: attribute
  Event.timestamp: attribute
  Event.username: attribute
  Status: value
  active_revision: def(connection)
  add_event: def(connection, revision, status, username, findings=)
  events: def(connection, limit)
  full_id: def(connection, start)
  store_files: def(connection, revision, files)
  stored_files: def(connection, revision)
gateway.revisions.service:
  Applied: class(policy, changed, warnings)
  Applied.changed: attribute
  Applied.policy: attribute
  Applied.warnings: attribute
  Checked: class(policy, files, warnings)
  Checked.files: attribute
  Checked.policy: attribute
  Checked.warnings: attribute
  Revisions: class(settings, database, snapshot, log)
  Revisions.apply: async def(files, username, based_on=)
  Revisions.check: async def(files, *, run_tests=)
  Revisions.ensure_starter: async def()
  Revisions.files_of: async def(start_of_id)
  Revisions.followed: attribute
  Revisions.has_policy: attribute
  Revisions.history: async def(limit)
  Revisions.known_tools: attribute
  Revisions.load: def(connection)
  Revisions.note_rejection: async def(revision, findings, username)
  Revisions.policy: attribute
  Revisions.require_unfollowed: def()
  Revisions.roll_back: async def(start_of_id, username, based_on=)
  Revisions.starter_files: def()
  Revisions.sync: async def(files, username, based_on=)
  SYSTEM_USER: value
  compile_stored: def(connection, revision)
gateway.sandboxes: {}
gateway.sandboxes.access:
  is_dynamic: def(sandbox, profile)
  obstacle: def(sandbox, profile, server)
gateway.sandboxes.agents:
  AGENTS: value
  AgentConfig: class(agent, file, text)
  AgentConfig.agent: attribute
  AgentConfig.file: attribute
  AgentConfig.text: attribute
  TOKEN_VARIABLE: value
  agent_config: def(agent, url, token=)
gateway.sandboxes.changes:
  Changes: class(sandboxes, log)
  Changes.stored: def(connection, sandbox)
  Changes.update: async def(sandbox, what, change, who, **details)
  change_record: def(change, sandbox, who, **more)
gateway.sandboxes.contents:
  Contents: class(changes, servers, revisions, settings)
  Contents.attach: async def(sandbox, server, who)
  Contents.configure: async def(sandbox, server, values, who)
  Contents.keep_script_tool: async def(sandbox, name, tools, who)
  Contents.load: async def(sandbox, server, username)
  Contents.unload: async def(sandbox, server, username)
gateway.sandboxes.names:
  Given: value
  Names: class(database)
  Names.assign: async def(sandbox_id, wanted, reserved)
  Owner: value
  SCRIPT_TOOL_PREFIX: value
  accepted: def(given, owners)
  authorize_tool_of: def(server)
  extended: def(given, owners, is_reserved)
  long_name: def(owner)
gateway.sandboxes.sandbox:
  Config: class(destination, values)
  Config.destination: attribute
  Config.values: attribute
  Sandbox: class(*, id, name, token_hash, created_at, created_by, ttl_seconds=, expires_at=, profile=, mode=, servers=, user=, teams=, repos=, agent=, config=, scripts=)
  Sandbox.accepts: def(token_hash)
  Sandbox.agent: attribute
  Sandbox.config: attribute
  Sandbox.config_for: def(server)
  Sandbox.config_keys: def()
  Sandbox.created_at: attribute
  Sandbox.created_by: attribute
  Sandbox.described: attribute
  Sandbox.entity: attribute
  Sandbox.expires_at: attribute
  Sandbox.holder: attribute
  Sandbox.id: attribute
  Sandbox.is_expired: attribute
  Sandbox.mode: attribute
  Sandbox.name: attribute
  Sandbox.profile: attribute
  Sandbox.repos: attribute
  Sandbox.scripts: attribute
  Sandbox.servers: attribute
  Sandbox.teams: attribute
  Sandbox.token_hash: attribute
  Sandbox.ttl_seconds: attribute
  Sandbox.user: attribute
  Sandbox.who: attribute
gateway.sandboxes.service:
  Sandboxes: class(sandboxes, servers, revisions, log, settings)
  Sandboxes.all: attribute
  Sandboxes.attachable: def(sandbox, name)
  Sandboxes.attachable_servers: def(sandbox)
  Sandboxes.by_id: def(sandbox_id)
  Sandboxes.by_token: def(token)
  Sandboxes.contents: attribute
  Sandboxes.create: async def(spec, username)
  Sandboxes.detach_everywhere: def(connection, server)
  Sandboxes.get: def(name)
  Sandboxes.on_remove: attribute
  Sandboxes.profile_of: def(sandbox)
  Sandboxes.remove: async def(sandbox, username)
  Sandboxes.rotate_token: async def(sandbox, ttl, username)
  Sandboxes.usable_servers: def(sandbox)
gateway.sandboxes.spec:
  Label: value
  SandboxSpec: class(*, name, profile=, static_mcp=, user=, teams=, repos=, agent=, ttl=)
  SandboxSpec.agent: attribute
  SandboxSpec.name: attribute
  SandboxSpec.profile: attribute
  SandboxSpec.repos: attribute
  SandboxSpec.static_mcp: attribute
  SandboxSpec.teams: attribute
  SandboxSpec.ttl: attribute
  SandboxSpec.user: attribute
  expiry: def(seconds)
  ttl_seconds: def(ttl)
gateway.sdk:
  load: async def(module)
gateway.secrets: {}
gateway.secrets.keyring:
  Keyring: class(path)
  Keyring.begin_rotation: def()
  Keyring.current: def()
  Keyring.end_rotation: def(key_id)
  Keyring.find: def(key_id)
  Keyring.path: attribute
gateway.secrets.vault:
  Kind: value
  Secret: class(*, sealed, key_id, kind, destination, updated_at)
  Secret.destination: attribute
  Secret.key_id: attribute
  Secret.kind: attribute
  Secret.sealed: attribute
  Secret.updated_at: attribute
  SecretUnusable: class(problem, next_step)
  SecretUnusable.__bases__: gateway.errors.GatewayError
  SecretUnusable.details: attribute
  SecretUnusable.message: attribute
  SecretUnusable.next_step: attribute
  SecretUnusable.problem: attribute
  SecretUnusable.status: attribute
  Vault: class(secrets, keyring)
  Vault.bind: def(connection, name, destination)
  Vault.is_readable: def(secret)
  Vault.keyring: attribute
  Vault.masker: def()
  Vault.open: def(name, secret)
  Vault.put: def(connection, name, value, kind, destination)
  Vault.reseal_all: def(connection, *, discard_unreadable)
  Vault.reveal: def(name, destination)
  Vault.stored: attribute
  Vault.usable: def(name, secret, destination)
gateway.services:
  Services: class(settings)
  Services.backups: attribute
  Services.chain: attribute
  Services.database: attribute
  Services.evidence: attribute
  Services.floods: attribute
  Services.gate: attribute
  Services.home: attribute
  Services.keys: attribute
  Services.log: attribute
  Services.own_url: def()
  Services.reporting: attribute
  Services.revisions: attribute
  Services.running: def()
  Services.sandboxes: attribute
  Services.servers: attribute
  Services.settings: attribute
  Services.snapshot: attribute
  Services.telemetry: attribute
  Services.workbench: attribute
gateway.serving:
  in_background: def(settings)
  listen: def(host, port)
  serve: def(settings, host, port, on_ready)
  serving: def(application, listener, tls=)
  url_of: def(listener, scheme=)
gateway.settings:
  Folder: value
  MIB: value
  Settings: class(*, home=, config=, keys_dir=, audit_dir=, audit_file_bytes=, database_url=, url=, token=, public_url=, allowed_hosts=, trusted_proxies=, tls_cert_file=, tls_key_file=, log_format=, log_level=, dhi_registry_url=, oidc_issuer=, oidc_audience=, oidc_jwks_url=, oidc_roles=, oidc_teams=, oidc_username_claim=, oidc_groups_claim=, oidc_scopes=, oidc_client_id=, oidc_client_secret=, max_request_bytes=, max_json_depth=, max_json_brackets=, max_server_message_bytes=, max_server_tools=, max_calls_in_flight=, max_bytes_in_flight=, max_requests_per_second=, max_open_streams=, max_unread_bytes=, max_pending_approvals=, max_script_tools=, max_processes=, max_source_bytes=, max_npx_installs=, max_revision_bytes=, max_revision_rules=, max_script_memory_bytes=, max_script_calls=, max_script_output_bytes=, max_sandbox_scripts=, max_script_workers=, call_timeout=, approval_timeout=, idle_timeout=, start_timeout=, install_timeout=, stall_timeout=, shutdown_timeout=, database_timeout=, script_timeout=, script_idle_timeout=)
  Settings.allowed_hosts: attribute
  Settings.approval_timeout: attribute
  Settings.audit_dir: attribute
  Settings.audit_file_bytes: attribute
  Settings.call_timeout: attribute
  Settings.config: attribute
  Settings.database_place: attribute
  Settings.database_timeout: attribute
  Settings.database_url: attribute
  Settings.dhi_registry_url: attribute
  Settings.exceeded: def(setting, what)
  Settings.home: attribute
  Settings.idle_timeout: attribute
  Settings.install_timeout: attribute
  Settings.keys_dir: attribute
  Settings.keys_folder: attribute
  Settings.log_format: attribute
  Settings.log_level: attribute
  Settings.max_bytes_in_flight: attribute
  Settings.max_calls_in_flight: attribute
  Settings.max_json_brackets: attribute
  Settings.max_json_depth: attribute
  Settings.max_npx_installs: attribute
  Settings.max_open_streams: attribute
  Settings.max_pending_approvals: attribute
  Settings.max_processes: attribute
  Settings.max_request_bytes: attribute
  Settings.max_requests_per_second: attribute
  Settings.max_revision_bytes: attribute
  Settings.max_revision_rules: attribute
  Settings.max_sandbox_scripts: attribute
  Settings.max_script_calls: attribute
  Settings.max_script_memory_bytes: attribute
  Settings.max_script_output_bytes: attribute
  Settings.max_script_tools: attribute
  Settings.max_script_workers: attribute
  Settings.max_server_message_bytes: attribute
  Settings.max_server_tools: attribute
  Settings.max_source_bytes: attribute
  Settings.max_unread_bytes: attribute
  Settings.oidc_audience: attribute
  Settings.oidc_client_id: attribute
  Settings.oidc_client_secret: attribute
  Settings.oidc_groups_claim: attribute
  Settings.oidc_issuer: attribute
  Settings.oidc_jwks_url: attribute
  Settings.oidc_roles: attribute
  Settings.oidc_scopes: attribute
  Settings.oidc_teams: attribute
  Settings.oidc_username_claim: attribute
  Settings.own_hosts: attribute
  Settings.owner_token_file: attribute
  Settings.public_url: attribute
  Settings.script_idle_timeout: attribute
  Settings.script_timeout: attribute
  Settings.shutdown_timeout: attribute
  Settings.stall_timeout: attribute
  Settings.start_timeout: attribute
  Settings.tls_cert_file: attribute
  Settings.tls_key_file: attribute
  Settings.token: attribute
  Settings.trusted_proxies: attribute
  Settings.url: attribute
  load_settings: def()
gateway.store: {}
gateway.store.backend:
  Backend: class
  Backend.begin_reading: def(connection)
  Backend.begin_without_waiting: def()
  Backend.begin_writing: def(connection)
  Backend.close: def()
  Backend.driver_error: attribute
  Backend.engine: attribute
  Backend.listen: async def(on_change)
  Backend.poll_seconds: attribute
  Backend.setting_up: def()
gateway.store.database:
  Database: class(place, timeout)
  Database.backend: attribute
  Database.close: def()
  Database.patience: attribute
  Database.read: async def(work)
  Database.reading: def()
  Database.submit: def(work)
  Database.submit_short: def(work)
  Database.timeout: attribute
  Database.write: async def(work)
  T: value
gateway.store.documents:
  Documents: class(table, kind, snapshot)
  Documents.all: def(connection)
  Documents.current: attribute
  Documents.delete: def(connection, name)
  Documents.get: def(connection, name)
  Documents.load: def(connection)
  Documents.put: def(connection, name, document)
  T: value
gateway.store.driver:
  CHANNEL: value
  announce_change: def(connection)
  insert_rows: def(connection, table, rows)
  select_all: def(connection, table)
  update_all: def(connection, table, values)
gateway.store.once:
  OnceOnly: class(database)
  OnceOnly.is_spent: async def(nonce)
  OnceOnly.spend: async def(nonce, expires_at)
gateway.store.postgres:
  Postgres: class(url, timeout)
  Postgres.begin_reading: def(connection)
  Postgres.begin_without_waiting: def()
  Postgres.begin_writing: def(connection)
  Postgres.close: def()
  Postgres.driver_error: attribute
  Postgres.engine: attribute
  Postgres.listen: async def(on_change)
  Postgres.poll_seconds: attribute
  Postgres.setting_up: def()
gateway.store.schema:
  is_current: def(connection)
  make_current: def(connection)
  upgrade: def(connection)
gateway.store.snapshot:
  Follower: class
  Follower.load: def(connection)
  Snapshot: class(database)
  Snapshot.add: def(follower)
  Snapshot.caught_up: async def()
  Snapshot.follow: async def()
  Snapshot.generation: attribute
  Snapshot.is_behind: attribute
  Snapshot.look_again: async def()
  Snapshot.on_change: def(listener)
  Snapshot.refresh: async def()
  Snapshot.require_current: def()
  logger: value
  next_generation: def(connection)
gateway.store.sqlite:
  Sqlite: class(path, timeout)
  Sqlite.begin_reading: def(connection)
  Sqlite.begin_without_waiting: def()
  Sqlite.begin_writing: def(connection)
  Sqlite.close: def()
  Sqlite.driver_error: attribute
  Sqlite.engine: attribute
  Sqlite.listen: async def(on_change)
  Sqlite.poll_seconds: attribute
  Sqlite.setting_up: def()
gateway.store.tables:
  Counter: value
  SCHEMA_REVISION: value
  Text: value
  approvals: value
  audit_head: value
  audit_records: value
  ended_sessions: value
  exposed_names: value
  generation: value
  metadata: value
  operators: value
  policy_events: value
  policy_revisions: value
  sandboxes: value
  secrets: value
  servers: value
  spent_states: value
gateway.tasks:
  Interruptible: class()
  Interruptible.__enter__: def()
  Interruptible.__exit__: def(kind)
  Interruptible.interrupt: def()
  Interruptible.interrupted: attribute
  T: value
  Tasks: class()
  Tasks.__len__: def()
  Tasks.cancel: async def()
  Tasks.start: def(work)
  Tasks.wait: async def()
  log_crash: def(what, error)
  logger: value
gateway.telemetry: {}
gateway.telemetry.exporting:
  exporting: def(telemetry)
gateway.telemetry.logs:
  start_logging: def(settings)
  traceparent: value
gateway.telemetry.metrics:
  BOUNDS: value
  Counter: class(name, description, unit, attributes=, series=)
  Counter.add: def(labels)
  Counter.attributes: attribute
  Counter.description: attribute
  Counter.name: attribute
  Counter.named: def(labels)
  Counter.series: attribute
  Counter.unit: attribute
  Gauge: class(name, description, unit, attributes=, read=)
  Gauge.attributes: attribute
  Gauge.description: attribute
  Gauge.name: attribute
  Gauge.named: def(labels)
  Gauge.read: attribute
  Gauge.unit: attribute
  Histogram: class(name, description, unit, attributes=, series=)
  Histogram.attributes: attribute
  Histogram.description: attribute
  Histogram.name: attribute
  Histogram.named: def(labels)
  Histogram.observe: def(labels, seconds)
  Histogram.series: attribute
  Histogram.unit: attribute
  Labels: value
  Metric: class(name, description, unit, attributes=)
  Metric.attributes: attribute
  Metric.description: attribute
  Metric.name: attribute
  Metric.named: def(labels)
  Metric.unit: attribute
  Metrics: class()
  Metrics.all: attribute
  Metrics.commits: attribute
  Metrics.connections: attribute
  Metrics.decisions: attribute
  Metrics.exchanges: attribute
  Metrics.requests: attribute
  Metrics.server_calls: attribute
  Metrics.started_ns: attribute
  OTHER: value
  Spread: class(counts=, total=)
  Spread.counts: attribute
  Spread.total: attribute
gateway.telemetry.otlp_metrics:
  Producer: class(metrics)
  Producer.produce: def(timeout_millis=)
gateway.telemetry.prometheus:
  exposition: def(metrics)
gateway.telemetry.spans:
  Kind: value
  Span: class(span)
  Span.carrier: attribute
  Span.describe: def(attributes, name=)
  Span.end: def(error_type)
  Tracer: class(tracer)
  Tracer.start: def(name, kind, parent)
gateway.telemetry.steps:
  Step: class(histogram, labels, span)
  Step.__enter__: def()
  Step.__exit__: def(_kind, error, _traceback)
  Step.error_type: attribute
  Step.gave: def(outcome)
  Step.seconds: attribute
  Step.span: attribute
  Telemetry: class()
  Telemetry.decision: def(parent)
  Telemetry.metrics: attribute
  Telemetry.request: def(method, parent)
  Telemetry.server_call: def(method, server, parent)
  Telemetry.tracer: attribute
gateway.text:
  MASK: value
  MIN_MASKED_LENGTH: value
  check_name: def(kind, name)
  count_of: def(number, noun)
  mask: def(text, secrets)
  printable: def(text)
gateway.upstream: {}
gateway.upstream.addresses:
  PrivateAddress: class(host)
  PrivateAddress.__bases__: gateway.errors.InvalidInput
  PrivateAddress.details: attribute
  PrivateAddress.message: attribute
  PrivateAddress.status: attribute
  PublicNetwork: class(network, resolver)
  PublicNetwork.connect_tcp: async def(host, port, timeout=, local_address=, socket_options=)
  Resolver: value
  guarded_client: def(*, public_only, resolver=, **options)
  is_public: async def(url, resolver=)
  peer_is_public: def(response)
  public_addresses: async def(host, resolver=)
  refuse_private: async def(url, resolver=)
  resolve_host: async def(host)
  tls_context: def()
gateway.upstream.channel:
  Channel: class(name, transport, masker, owner)
  Channel.cancels_by_message: attribute
  Channel.close: async def()
  Channel.fail: def(request_id, error)
  Channel.failure: attribute
  Channel.lost: def(error)
  Channel.notify: async def(method, params=)
  Channel.receive: def(raw, origin=)
  Channel.request: async def(method, params, timeout, *, peer=, wants_progress=, headers=)
  Peer: class
  Peer.ask: async def(method, params)
  Peer.notify: def(method, params)
gateway.upstream.connection:
  Connection: class(target, owner, processes, settings)
  Connection.ask: async def(method, params)
  Connection.call: async def(method, params, caller)
  Connection.catch_up: async def()
  Connection.close: async def(reason=)
  Connection.drain: async def()
  Connection.era: attribute
  Connection.failure: attribute
  Connection.has_served: attribute
  Connection.idle_since: attribute
  Connection.is_current: attribute
  Connection.lease: def()
  Connection.listing: attribute
  Connection.notify: def(method, params)
  Connection.on_health: attribute
  Connection.on_listing: attribute
  Connection.open: async def(*eras)
  Connection.set_subscribed: async def(uri, subscribed)
  Connection.stderr: def()
  Connection.subscriptions: attribute
  Connection.target: attribute
  Connection.tell_roots_changed: async def()
  Connection.watch_lists: async def()
  restore_subscriptions: async def(connection, uris)
gateway.upstream.dialects:
  CAPABILITIES: value
  Caller: class(peer, capabilities, log_level=, wants_progress=, input_schema=)
  Caller.capabilities: attribute
  Caller.input_schema: attribute
  Caller.log_level: attribute
  Caller.peer: attribute
  Caller.wants_progress: attribute
  Handshake: class(name, channel, transport, *, shared)
  Handshake.close: async def()
  Handshake.era: attribute
  Handshake.greeting: attribute
  Handshake.open: async def()
  Handshake.request: async def(method, params, timeout, caller=)
  Handshake.subscribe: async def(uri, wanted, timeout)
  Stateless: class(name, channel, on_gap, *, shared, http)
  Stateless.acknowledged: attribute
  Stateless.close: async def()
  Stateless.era: attribute
  Stateless.greeting: attribute
  Stateless.listen: async def(uris)
  Stateless.open: async def()
  Stateless.request: async def(method, params, timeout, caller=)
  Stateless.subscribe: async def(uri, wanted, timeout)
gateway.upstream.failures:
  BadAnswer: class(server, problem, stderr=)
  BadAnswer.__bases__: gateway.upstream.failures.ServerFailure
  BadAnswer.details: attribute
  BadAnswer.message: attribute
  BadAnswer.outcome: attribute
  BadAnswer.problem: attribute
  BadAnswer.status: attribute
  HttpRefusal: class(server, http_status, advice=)
  HttpRefusal.__bases__: gateway.upstream.failures.BadAnswer
  HttpRefusal.details: attribute
  HttpRefusal.http_status: attribute
  HttpRefusal.message: attribute
  HttpRefusal.outcome: attribute
  HttpRefusal.problem: attribute
  HttpRefusal.status: attribute
  NeedsAuth: class(server, challenge=)
  NeedsAuth.__bases__: gateway.upstream.failures.ServerFailure
  NeedsAuth.challenge: attribute
  NeedsAuth.details: attribute
  NeedsAuth.message: attribute
  NeedsAuth.outcome: attribute
  NeedsAuth.problem: attribute
  NeedsAuth.status: attribute
  NotReached: class(server, cause)
  NotReached.__bases__: gateway.upstream.failures.ServerFailure
  NotReached.details: attribute
  NotReached.message: attribute
  NotReached.outcome: attribute
  NotReached.problem: attribute
  NotReached.status: attribute
  ServerFailure: class(server, problem, stderr=)
  ServerFailure.__bases__: gateway.errors.Unreachable
  ServerFailure.details: attribute
  ServerFailure.message: attribute
  ServerFailure.outcome: attribute
  ServerFailure.problem: attribute
  ServerFailure.status: attribute
  SessionLost: class(server)
  SessionLost.__bases__: gateway.upstream.failures.ServerFailure
  SessionLost.details: attribute
  SessionLost.message: attribute
  SessionLost.outcome: attribute
  SessionLost.problem: attribute
  SessionLost.status: attribute
  TimedOut: class(server, problem, stderr=)
  TimedOut.__bases__: gateway.upstream.failures.ServerFailure
  TimedOut.details: attribute
  TimedOut.message: attribute
  TimedOut.outcome: attribute
  TimedOut.problem: attribute
  TimedOut.status: attribute
gateway.upstream.framing:
  LineSplitter: class(limit)
  LineSplitter.feed: def(chunk)
  LineTooLong: class
  LineTooLong.__bases__: builtins.Exception
gateway.upstream.joining:
  JoiningNetwork: class()
  JoiningNetwork.connect_tcp: async def(*args, **options)
gateway.upstream.listing:
  Fetch: value
  KINDS: value
  Kind: class(method, capability, identified_by)
  Kind.capability: attribute
  Kind.identified_by: attribute
  Kind.method: attribute
  Listing: class(capabilities=, instructions=, items=, problems=)
  Listing.capabilities: attribute
  Listing.instructions: attribute
  Listing.items: attribute
  Listing.of: def(kind)
  Listing.problems: attribute
  fetch_kind: async def(server, kind, fetch, settings)
gateway.upstream.masking:
  Masker: class(secrets=)
  Masker.add: def(secret)
  Masker.has_secrets: attribute
  Masker.message: def(raw)
  Masker.text: def(text)
gateway.upstream.messages:
  Message: class(jsonrpc=, id=, method=, params=, result=, error=)
  Message.error: attribute
  Message.id: attribute
  Message.jsonrpc: attribute
  Message.method: attribute
  Message.params: attribute
  Message.result: attribute
  Unreadable: class(id, is_request)
  Unreadable.id: attribute
  Unreadable.is_request: attribute
  messages_in: def(raw)
gateway.upstream.pool:
  Key: class(owner, server, era, version)
  Key.era: attribute
  Key.owner: attribute
  Key.server: attribute
  Key.version: attribute
  Observer: class
  Observer.health_changed: def(key, failure)
  Observer.listing_changed: def(key, connection)
  Observer.peer_for: def(key)
  Observer.subscriptions_of: def(key)
  Pool: class(processes, settings)
  Pool.close: async def()
  Pool.close_idle: async def()
  Pool.connect: async def(key, target)
  Pool.connections: def()
  Pool.live: def(key)
  Pool.observer: attribute
  Pool.replace: def(key, connection)
  Pool.retire: def(is_outdated, is_revoked)
  SHARED: value
  T: value
gateway.upstream.probe:
  Probed: class(listings, transport, stderr)
  Probed.listings: attribute
  Probed.stderr: attribute
  Probed.transport: attribute
  Unattended: class()
  Unattended.ask: async def(method, params)
  Unattended.notify: def(method, params)
  probe: async def(target, processes, settings)
gateway.upstream.processes:
  Processes: class(settings)
  Processes.close: def()
  Processes.release: def(group)
  Processes.reserve: def()
  Processes.watch: def(group)
  environment: def(own)
gateway.upstream.reaper:
  main: def()
gateway.upstream.sse:
  SseTransport: class(http)
  SseTransport.abandon: def(request_id)
  SseTransport.close: async def()
  SseTransport.handshake_done: def(version)
  SseTransport.open: async def(receiver)
  SseTransport.send: async def(message, request_id, headers)
  SseTransport.stderr: def()
gateway.upstream.stdio:
  StdioTransport: class(name, address, masker, processes, settings)
  StdioTransport.abandon: def(request_id)
  StdioTransport.close: async def()
  StdioTransport.handshake_done: def(version)
  StdioTransport.open: async def(receiver)
  StdioTransport.pipe_connection_lost: def(fd, exc)
  StdioTransport.pipe_data_received: def(fd, data)
  StdioTransport.process_exited: def()
  StdioTransport.send: async def(message, request_id, headers)
  StdioTransport.stderr: def()
gateway.upstream.streamable_http:
  StreamableHttpTransport: class(http)
  StreamableHttpTransport.abandon: def(request_id)
  StreamableHttpTransport.close: async def()
  StreamableHttpTransport.handshake_done: def(version)
  StreamableHttpTransport.open: async def(receiver)
  StreamableHttpTransport.send: async def(message, request_id, headers)
  StreamableHttpTransport.stderr: def()
gateway.upstream.target:
  Bearer: class
  Bearer.replace: async def(rejected, challenge)
  Bearer.token: async def()
  Local: class(executable, args=, dir=, env=)
  Local.args: attribute
  Local.dir: attribute
  Local.env: attribute
  Local.executable: attribute
  Remote: class(url, transport=, headers=, http2=, public_only=, bearer=)
  Remote.bearer: attribute
  Remote.headers: attribute
  Remote.http2: attribute
  Remote.public_only: attribute
  Remote.transport: attribute
  Remote.url: attribute
  RemoteTransport: value
  Target: class(name, address, secrets=, shared=, timeout=)
  Target.address: attribute
  Target.name: attribute
  Target.secrets: attribute
  Target.shared: attribute
  Target.timeout: attribute
gateway.upstream.transport:
  Receiver: class
  Receiver.fail: def(request_id, error)
  Receiver.lost: def(error)
  Receiver.receive: def(raw, origin=)
  Transport: class
  Transport.abandon: def(request_id)
  Transport.close: async def()
  Transport.handshake_done: def(version)
  Transport.open: async def(receiver)
  Transport.send: async def(message, request_id, headers)
  Transport.stderr: def()
gateway.upstream.web:
  ServerHttp: class(name, address, masker, settings)
  ServerHttp.body: async def(response)
  ServerHttp.close: async def()
  ServerHttp.events: def(response)
  ServerHttp.exchange: def(method, headers, content=, url=)
  ServerHttp.name: attribute
  ServerHttp.url: attribute
  USER_AGENT: value
  is_event_stream: def(response)
  origin_of: def(url)
gateway.workbench: {}
gateway.workbench.causes:
  Cause: class(direction, subject, change)
  Cause.change: attribute
  Cause.direction: attribute
  Cause.subject: attribute
  Direction: value
  entity_causes: def(old, new)
  profile_causes: def(old, new)
  rule_causes: def(old, new)
gateway.workbench.cells:
  Cell: class(verdict, rules=, depends_on=, note=, loosest=, strictest=)
  Cell.depends_on: attribute
  Cell.loosest: attribute
  Cell.note: attribute
  Cell.rules: attribute
  Cell.strictest: attribute
  Cell.verdict: attribute
  Verdict: value
  cell_of: def(prospects, action)
  for_any_sandbox: def(policy)
gateway.workbench.coverage:
  unproven: def(old, before, new, after)
gateway.workbench.diff:
  CellChange: class(direction, who, action, item, before, after)
  CellChange.action: attribute
  CellChange.after: attribute
  CellChange.before: attribute
  CellChange.direction: attribute
  CellChange.item: attribute
  CellChange.who: attribute
  Comparison: class(old, new, inventory)
  Comparison.diff: def()
  Diff: class(current, candidate, changed, widened, causes, cells, more_cells)
  Diff.candidate: attribute
  Diff.causes: attribute
  Diff.cells: attribute
  Diff.changed: attribute
  Diff.current: attribute
  Diff.more_cells: attribute
  Diff.widened: attribute
  MAX_CELLS: value
gateway.workbench.editions:
  CONNECTIVES: value
  Edition: class(policy, files)
  Edition.entities: attribute
  Edition.meanings: attribute
  Edition.meanings_of: def(rules)
  Edition.policy: attribute
  KEPT: value
  Level: class
  Level.ALLOW: attribute
  Level.APPROVAL: attribute
  Level.DENY: attribute
  Level.OPERATOR: attribute
  Meaning: value
  conjuncts: def(rule)
  copy_of: def(policy, change=)
  leaves: def(condition)
  level_of: def(rule)
gateway.workbench.inventory:
  Inventory: class(servers, sandboxes)
  Inventory.sandboxes: attribute
  Inventory.servers: attribute
  Inventory.tools: attribute
  is_built_in: def(item)
  items_of: def(server, kind)
  label_of: def(item)
  profile_obstacle: def(profile, server, built_in=)
gateway.workbench.matrix:
  Column: class(profile, mode, enforcement)
  Column.enforcement: attribute
  Column.mode: attribute
  Column.profile: attribute
  Grid: class(policy, inventory)
  Grid.at: def(name, item)
  Grid.matrix: def()
  Grid.originals: attribute
  Matrix: class(revision, profiles, rows)
  Matrix.profiles: attribute
  Matrix.revision: attribute
  Matrix.rows: attribute
  Row: class(tool, cells)
  Row.cells: attribute
  Row.tool: attribute
gateway.workbench.recalls:
  Answer: value
  Recalls: class(candidate, inventory, edition_of)
  Recalls.answer: def(record)
  Recalls.obstacle: def(record)
  recorded_outcome: def(record)
gateway.workbench.replay:
  Group: class(rule, sandbox, tool, before, after, example, calls=)
  Group.after: attribute
  Group.before: attribute
  Group.calls: attribute
  Group.example: attribute
  Group.rule: attribute
  Group.sandbox: attribute
  Group.tool: attribute
  MAX_GROUPS: value
  Progress: class(done, total)
  Progress.done: attribute
  Progress.total: attribute
  Replay: class(database, candidate, recalls, first, last)
  Replay.result: attribute
  Replay.steps: def()
  Replayed: class(calls=, changed=, widened=, unknown=, ungrouped=, groups=)
  Replayed.calls: attribute
  Replayed.changed: attribute
  Replayed.groups: attribute
  Replayed.ungrouped: attribute
  Replayed.unknown: attribute
  Replayed.widened: attribute
gateway.workbench.residuals:
  Formula: value
  Reducer: class(edition, principal, action, resource, entities)
  Reducer.reads_time: attribute
  Reducer.residual: def(request, hidden)
  Reducer.selection: attribute
  Residual: class(settled=, rules=)
  Residual.given: def(results)
  Residual.meaning: attribute
  Residual.rules: attribute
  Residual.settled: attribute
  Residual.unknowns: attribute
  Ruled: value
gateway.workbench.service:
  Explanation: class(sandbox, tool, time, decision, enforcement, unavailable, listed, hidden_because, rules, other_rules)
  Explanation.decision: attribute
  Explanation.enforcement: attribute
  Explanation.hidden_because: attribute
  Explanation.listed: attribute
  Explanation.other_rules: attribute
  Explanation.rules: attribute
  Explanation.sandbox: attribute
  Explanation.time: attribute
  Explanation.tool: attribute
  Explanation.unavailable: attribute
  Workbench: class(revisions, registry, sandboxes, views, database)
  Workbench.candidate: async def(files)
  Workbench.diff: async def(candidate)
  Workbench.explain: async def(sandbox_name, tool, arguments, time=)
  Workbench.matrix: async def()
  Workbench.replay: async def(candidate, since)
