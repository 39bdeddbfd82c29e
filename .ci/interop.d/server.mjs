// @ts-check
// The server of testdata/interop/server, written on version 2 of the TypeScript SDK.
//
//   node server.mjs stdio | http
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { acceptedContent, createMcpHandler, inputRequired, McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const uri = "interop://status";
const answer = z.object({ depot: z.string() });

/** @param {(server: McpServer) => unknown} announce tells listeners of both changes */
function build(announce) {
  const capabilities = { logging: {}, tools: { listChanged: true }, resources: { subscribe: true } };
  const server = new McpServer({ name: "typescript", version: "2" }, { capabilities });
  server.registerResource("status", uri, {}, async () => ({ contents: [{ uri, text: "open" }] }));
  const schemas = { inputSchema: z.object({ item: z.string() }), outputSchema: z.object({ shipped: z.string() }) };
  server.registerTool("ship", schemas, async ({ item }, { mcpReq }) => {
    const given = acceptedContent(mcpReq.inputResponses, "where", answer);
    if (!given) {
      return inputRequired({ inputRequests: { where: inputRequired.elicit({ message: `Ship ${item}?`, requestedSchema: answer }) } });
    }
    const progressToken = mcpReq._meta?.progressToken ?? "";
    await mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress: 1, total: 2, message: "packed" } });
    await mcpReq.log("warning", "fragile");
    return { content: [], structuredContent: { shipped: `${item} from ${given.depot}` } };
  });
  server.registerTool("change", {}, async () => {
    await announce(server);
    return { content: [] };
  });
  return server;
}

if (process.argv[2] === "stdio") {
  serveStdio(() => build((server) => Promise.all([server.sendToolListChanged(), server.server.sendResourceUpdated({ uri })])));
} else {
  /** @type {import("@modelcontextprotocol/server").McpHttpHandler} */
  const handler = createMcpHandler(() => build(() => [handler.notify.toolsChanged(), handler.notify.resourceUpdated(uri)]));
  const http = createServer(async (req, res) => {
    const body = req.method === "POST" ? Buffer.concat(await req.toArray()) : undefined;
    const headers = /** @type {Record<string, string>} */ (req.headers);
    const reply = await handler.fetch(new Request(`http://${req.headers.host}${req.url}`, { method: req.method, headers, body }));
    res.writeHead(reply.status, Object.fromEntries(reply.headers));
    Readable.from(reply.body ?? []).pipe(res);
  });
  http.listen(0, "127.0.0.1", () => console.log(`127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (http.address()).port}`));
}
