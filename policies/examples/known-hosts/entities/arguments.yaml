# mcp-server-fetch, registered as "fetch"
fetch/fetch: {url: [url]}
