# Says which arguments of a tool are paths, URLs and so on, so that rules can read them as
# context.path, .url, .email, .command, .sql and .item. `cedargate mcp inspect NAME` shows a
# server's arguments, and policies/examples/ has declarations for common servers.

# files/*:                  # SERVER/TOOL, where * matches any run of characters
#   path: [path, paths, source, destination]
#   base: /srv/work         # where a relative path starts; without it, one is refused
# fetch/fetch: {url: [url]}
# mail/send: {email: [to, cc, bcc]}
# shell/run: {command: [command]}   # a shell line
# shell/exec: {argv: [args]}        # a list of words
# db/query: {sql: [sql], dialect: postgres}
# chat/post: {item: [channels]}     # any list, item by item
