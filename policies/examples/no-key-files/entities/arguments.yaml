# @modelcontextprotocol/server-filesystem, registered as "files"
files/*:
  path: [path, paths, source, destination]
  base: /srv/work # the one folder that the server is started with

# mcp-server-git, registered as "git"
git/*: {path: [repo_path]}
git/git_add: {item: [files]} # relative to repo_path, and the server keeps them inside it
