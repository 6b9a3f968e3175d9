defaults:
  tool: shell/run
  readOnly: true

cases:
  - {args: {command: git status -s}, expect: allow, listed: true}
  - {args: {command: git log --oneline -n 5 2>&1 | wc -l}, expect: allow}
  - {tool: shell/exec, args: {args: [ls, -l, src]}, expect: allow}
  - {args: {command: git status; rm a}, expect: deny, rule: known-commands}
  - {args: {command: git log --output=a}, expect: deny}
  - {args: {command: git -c core.pager=sh log}, expect: deny}
  - {args: {command: ls $(whoami)}, expect: deny}
  - {args: {command: ls > a}, expect: deny}
