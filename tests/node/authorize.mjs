// For `node --import`. The conformance suite cannot send a token, so this adds one on the way: what
// comes to $PROXY_PORT goes on to the gateway at $CUBBY_URL, otherwise as it was.
import http from "node:http";

const { CUBBY_URL, CUBBY_TOKEN, PROXY_PORT } = process.env;

const server = http.createServer((request, response) => {
  const headers = { ...request.headers, authorization: `Bearer ${CUBBY_TOKEN}` };
  const onward = http.request(CUBBY_URL + request.url, { method: request.method, headers });
  onward.on("response", (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers)));
  onward.on("error", () => response.destroy());
  request.pipe(onward);
});
await new Promise((listening) => server.listen(PROXY_PORT, "127.0.0.1", listening));
server.unref();
