interface IoRedis {
  call(command: string, args: string[]): Promise<unknown>;
  nodes?(role: 'master'): IoRedis[];
}

interface NodeRedis {
  sendCommand(...args: unknown[]): Promise<unknown>;
  masters?: unknown[];
  nodeClient?(node: unknown): NodeRedis | Promise<NodeRedis>;
  getMasterNode?: unknown;
}

/** A client or a cluster of ioredis or node-redis. Typed loosely, so that neither package has to be installed. */
export interface RedisClient {
  sendCommand(...args: never[]): unknown;
}

export type Send = (command: string, args: string[], routingKey?: string) => Promise<unknown>;

/** The one way in which this package talks to any Redis client. */
export interface RedisConnection {
  readonly isCluster: boolean;
  readonly send: Send;
  /** A sender for each server that holds keys. */
  readonly primaries: () => Promise<Send[]>;
}

export function connectionOf(client: RedisClient): RedisConnection {
  if (typeof (client as Partial<RedisClient> | undefined)?.sendCommand !== 'function') {
    throw new TypeError('RedisLockService needs an ioredis or node-redis client.');
  }
  return 'call' in client ? fromIoRedis(client as IoRedis) : fromNodeRedis(client as NodeRedis);
}

function fromIoRedis(client: IoRedis): RedisConnection {
  const send: Send = (command, args) => client.call(command, args);
  return {
    isCluster: client.nodes !== undefined,
    send,
    async primaries(): Promise<Send[]> {
      if (!client.nodes) return [send];
      await send('ping', []); // A cluster knows its nodes only once it is connected.
      return client.nodes('master').map((node) => fromIoRedis(node).send);
    },
  };
}

function fromNodeRedis(client: NodeRedis): RedisConnection {
  if (client.nodeClient) {
    return {
      isCluster: true,
      send: (command, args, routingKey) => client.sendCommand(routingKey, false, [command, ...args]),
      primaries: () =>
        Promise.all(client.masters!.map(async (node) => fromNodeRedis(await client.nodeClient!(node)).send)),
    };
  }
  if (client.getMasterNode) throw new TypeError('RedisLockService takes a Sentinel connection from ioredis only.');
  const send: Send = (command, args) => client.sendCommand([command, ...args]);
  return { isCluster: false, send, primaries: async () => [send] };
}
