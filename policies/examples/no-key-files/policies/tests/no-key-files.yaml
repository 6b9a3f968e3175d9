defaults:
  sandbox: {tags: {workspace: /srv/work/shop}}
  tool: files/read_text_file
  readOnly: true

cases:
  - {args: {path: shop/.env}, expect: deny, rule: no-key-files}
  - {args: {path: shop/.env/.}, expect: deny}
  - {args: {path: shop/.env.local}, expect: deny}
  - {args: {path: shop/tls/server.PEM}, expect: deny}
  - {args: {path: shop/.ssh/config}, expect: deny}
  - {tool: files/move_file, args: {source: shop/.env, destination: shop/a}, expect: deny}
  - {args: {path: shop/.env.example}, expect: allow}
  - {tool: git/git_add, args: {repo_path: /srv/work/shop, files: [.]}, expect: approval}
