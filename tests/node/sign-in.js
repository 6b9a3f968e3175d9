// The official TypeScript client, given only a URL. It prints where the person should sign in,
// reads the code on stdin, and calls a tool before and after its access token has expired.
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const redirectUrl = "http://127.0.0.1:7777/callback";
const saved = { issued: 0 };
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "typescript-client", redirect_uris: [redirectUrl] },
  clientInformation: () => saved.client,
  saveClientInformation: (client) => Object.assign(saved, { client }),
  tokens: () => saved.tokens,
  saveTokens: (tokens) => Object.assign(saved, { tokens, issued: saved.issued + 1 }),
  codeVerifier: () => saved.verifier,
  saveCodeVerifier: (verifier) => Object.assign(saved, { verifier }),
  redirectToAuthorization: (url) => console.log(url.href),
};
const transport = () => new StreamableHTTPClientTransport(new URL(process.argv[2]), { authProvider });
const client = new Client({ name: "typescript-client", version: "1" });

const first = transport();
await client.connect(first).catch((error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
});
await first.finishAuth(await text(process.stdin));

await client.connect(transport());
const results = [await client.callTool({ name: "echo", arguments: { n: 1 } })];
await sleep((saved.tokens.expires_in + 0.5) * 1000);
results.push(await client.callTool({ name: "echo", arguments: { n: 2 } }));
await client.close();
console.log(JSON.stringify({ results, issued: saved.issued }));
