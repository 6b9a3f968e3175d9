defaults:
  sandbox: {tags: {workspace: /srv/work/shop}}
  tool: files/read_text_file

tools:
  files/read_text_file: {readOnly: true}
  git/git_status: {readOnly: true}

cases:
  - {args: {path: /srv/work/shop/a.txt}, expect: allow, listed: true}
  - {args: {path: /srv/work/bank/a.txt}, expect: deny, rule: own-workspace}
  - {name: no tag, sandbox: {tags: {}}, args: {path: /srv/work/shop/a.txt}, expect: deny}
  - {tool: git/git_status, args: {repo_path: /srv/work/shop}, expect: allow}
  - {tool: git/git_status, args: {repo_path: /srv/work/shop/../bank}, expect: deny}
  - {tool: git/git_status, args: {repo_path: /srv/work/shop/$X}, expect: deny}
  - {tool: files/write_file, args: {path: shop/.git/config}, expect: deny, rule: no-git-internals}

  - name: the server does not understand URIs
    tool: files/create_directory
    args: {path: "file:///srv/work/shop/a"}
    expect: deny
    rule: own-workspace-no-uris
