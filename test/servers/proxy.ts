import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";

/** A loopback address in front of a loopback server, through which its connections can be delayed and cut. */
export async function startProxy(serverPort: number, { delayMilliseconds = 0 } = {}) {
  const sockets = new Set<Socket>();
  let [bytesFromServer, isBlocked, isPartitioned] = [0, false, false];
  let trap: { isCommit(request: Buffer): boolean; sprung(): void } | undefined;
  const listener = createServer({ noDelay: true }, (client) => {
    if (isBlocked) return void client.destroy();
    const server = connect({ port: serverPort, host: "127.0.0.1", noDelay: true });
    for (const [one, other] of [
      [client, server],
      [server, client],
    ]) {
      sockets.add(one.on("error", () => other.destroy()).on("close", () => sockets.delete(one)));
      if (isPartitioned) one.cork();
    }
    client.pipe(server);
    // A server that only writes, as to a log reader, would never notice a mere end of its input.
    client.on("close", () => server.destroySoon());
    client.on("data", (request) => {
      if (!trap?.isCommit(request)) return;
      server.unpipe().once("data", () => [client, server].forEach((socket) => socket.destroy()));
      server.resume();
      trap.sprung();
      trap = undefined;
    });
    if (delayMilliseconds === 0) server.pipe(client);
    else {
      server.on("data", (reply) => setTimeout(() => client.write(reply), delayMilliseconds));
      server.on("end", () => setTimeout(() => client.end(), delayMilliseconds));
    }
    server.on("data", (reply) => (bytesFromServer += reply.length));
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  const { port } = listener.address() as AddressInfo;
  const cut = () => sockets.forEach((socket) => socket.destroy());
  return {
    port,
    /** The server's url, through this address. */
    through: (url: string) => url.replace(/(127\.0\.0\.1):\d+/, `$1:${port}`),
    cut,
    /** No connection gets through meanwhile. */
    async whileBlocked(work: () => Promise<unknown>) {
      isBlocked = true;
      cut();
      await work().finally(() => (isBlocked = false));
    },
    /** What either end sends meanwhile, also on a new connection, arrives afterwards. */
    async whilePartitioned(work: () => Promise<unknown>) {
      isPartitioned = true;
      for (const socket of sockets) socket.cork();
      await work().finally(() => {
        isPartitioned = false;
        for (const socket of sockets) socket.uncork();
      });
    },
    /** The next such request reaches the server, and its connection is cut in place of the reply. */
    loseReplyTo: (isCommit: (request: Buffer) => boolean) =>
      new Promise<void>((sprung) => (trap = { isCommit, sprung })),
    /** The open connections stay open, and carry nothing more. */
    silence: () => sockets.forEach((socket) => socket.unpipe()),
    /** As `silence`, and neither end learns when the other closes. */
    isolate() {
      for (const socket of sockets) socket.unpipe().pause().removeAllListeners("close").removeAllListeners("error");
      for (const socket of sockets) socket.on("error", () => {});
    },
    bytesFromServer: () => bytesFromServer,
    moveTo(server: { port: number }) {
      serverPort = server.port;
      cut();
    },
    close() {
      listener.close();
      cut();
    },
  };
}
