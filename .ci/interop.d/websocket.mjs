// @ts-check
// Serves server-everything over npm's ws. Each message goes out in two
// fragments, split without regard to UTF-8, with a ping between them.
// @ts-expect-error The package ships no types.
import { createServer } from "@modelcontextprotocol/server-everything/dist/server/index.js";
import { WebSocketServer } from "ws";

const sockets = new WebSocketServer({ host: "127.0.0.1", port: 0, perMessageDeflate: true });
sockets.on("listening", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (sockets.address());
  console.log(`127.0.0.1:${port}`);
});
sockets.on("connection", async (/** @type {import("ws").WebSocket} */ socket) => {
  const { server, cleanup } = createServer();
  /** @type {import("@modelcontextprotocol/sdk/shared/transport.js").Transport} */
  const transport = {
    start: async () => {},
    close: async () => socket.close(),
    async send(message) {
      const bytes = Buffer.from(JSON.stringify(message));
      socket.send(bytes.subarray(0, bytes.length >> 1), { binary: false, fin: false });
      socket.ping();
      socket.send(bytes.subarray(bytes.length >> 1), { binary: false, fin: true });
    },
  };
  socket.on("message", (/** @type {Buffer} */ data) => transport.onmessage?.(JSON.parse(data.toString())));
  socket.on("close", () => cleanup());
  await server.connect(transport);
});
