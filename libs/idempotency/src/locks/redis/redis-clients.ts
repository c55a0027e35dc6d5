import { hasKeyPrefix } from '../../patches/node-redis-key-prefix.js';
import type { OwnConnection, RedisClient, RedisConnection } from './redis-connection.js';

interface IoRedis {
  readonly status: string;
  readonly options: { keyPrefix?: string };
  call(command: string, args: string[]): Promise<unknown>;
  createBuiltinCommand(command: string): { string(this: IoRedis, args: string[]): Promise<unknown> };
  nodes?(role: 'master'): IoRedis[];
  duplicate(options?: object): IoRedis;
  on(event: 'error', listener: () => void): IoRedis;
  disconnect(): void;
}

interface NodeRedis {
  readonly isOpen: boolean;
  readonly options?: { legacyMode?: boolean; socket?: object };
  sendCommand(...args: unknown[]): Promise<unknown>;
  masters?: unknown[];
  nodeClient?(node: unknown): NodeRedis | Promise<NodeRedis>;
  getMasterNode?: unknown;
  duplicate(options?: object): NodeRedis;
  on(event: 'error' | 'connect', listener: (value: unknown) => void): NodeRedis;
  connect(): Promise<unknown>;
  disconnect(): Promise<unknown>;
}

/** `WAIT` speaks only for the writes of its own connection, so it must never be sent again on a new one. */
const IOREDIS_WITHOUT_RECONNECT = {
  retryStrategy: null,
  sentinelRetryStrategy: null,
  reconnectOnError: null,
  failoverDetector: false,
  enableOfflineQueue: true,
  enableAutoPipelining: false,
  commandTimeout: undefined,
};

/** Replies come as strings and numbers, whatever types the app has asked node-redis for. */
const PLAIN_REPLIES = { typeMapping: {} };

const ignore = (): void => {};

/** Throws for a client that cannot keep records. */
export function assertUsable(client: RedisClient): void {
  const given = client as Partial<NodeRedis> | undefined;
  if (given?.getMasterNode) throw new TypeError('RedisLockService takes a Sentinel connection from ioredis only.');
  if (typeof given?.sendCommand !== 'function' || typeof given.duplicate !== 'function') {
    throw new TypeError('RedisLockService needs an ioredis or node-redis client or cluster. A pool will not do.');
  }
  if (isIoRedis(client)) return;
  if (given.options?.legacyMode) {
    throw new TypeError('RedisLockService cannot use a node-redis client in "legacyMode". Give it one without.');
  }
  if (hasKeyPrefix(client)) {
    throw new TypeError(
      'node-redis does not apply its "keyPrefix" to the records. Give RedisLockService a client without one, and ' +
        'keep apps apart with the "prefix" option of IdempotencyModule.',
    );
  }
}

export function connectionOf(client: RedisClient): RedisConnection {
  return isIoRedis(client) ? fromIoRedis(client) : fromNodeRedis(client as NodeRedis);
}

function isIoRedis(client: object): client is IoRedis {
  return 'call' in client;
}

function fromIoRedis(client: IoRedis, keyPrefix = client.options.keyPrefix ?? ''): RedisConnection {
  const connection: RedisConnection = {
    isCluster: client.nodes !== undefined,
    keyPrefix,
    // A command made this way stays out of a cluster's automatic pipelines, which fail or are redirected as a whole.
    send: client.nodes
      ? (command, args) => client.createBuiltinCommand(command).string.call(client, args)
      : (command, args) => client.call(command, args),
    isClosed: () => client.status === 'end',
    async primaries(): Promise<RedisConnection[]> {
      if (!client.nodes) return [connection];
      if (client.status !== 'ready') await connection.send('ping', []); // It knows its nodes once it is connected.
      return client.nodes('master').map((node) => fromIoRedis(node, keyPrefix));
    },
    duplicate(): OwnConnection {
      const own = client.nodes ? client.duplicate() : client.duplicate({ ...IOREDIS_WITHOUT_RECONNECT, keyPrefix });
      return { ...fromIoRedis(own.on('error', ignore)), close: () => own.disconnect() };
    },
  };
  return connection;
}

function fromNodeRedis(client: NodeRedis): RedisConnection {
  const connection: RedisConnection = {
    isCluster: client.nodeClient !== undefined,
    keyPrefix: '',
    send: client.nodeClient
      ? (command, args, routingKey) => client.sendCommand(routingKey, false, [command, ...args], PLAIN_REPLIES)
      : (command, args) => client.sendCommand([command, ...args], PLAIN_REPLIES),
    isClosed: () => !client.isOpen,
    async primaries(): Promise<RedisConnection[]> {
      if (!client.nodeClient) return [connection];
      return Promise.all(client.masters!.map(async (node) => fromNodeRedis(await client.nodeClient!(node))));
    },
    duplicate(): OwnConnection {
      const socket = { ...client.options?.socket, reconnectStrategy: false };
      return connectNodeRedis(client.duplicate({ clientSideCache: undefined, ...(!client.nodeClient && { socket }) }));
    },
  };
  return connection;
}

function connectNodeRedis(client: NodeRedis): OwnConnection {
  const connection = fromNodeRedis(client);
  const connected = client.on('error', ignore).connect();
  // A socket that is still connecting would outlive `disconnect()`, and a frozen server never ends the handshake.
  const hasSocket = new Promise<unknown>((resolve) => {
    client.on('connect', resolve);
    connected.then(resolve, resolve);
  });
  return {
    ...connection,
    send: (...args) => connected.then(() => connection.send(...args)),
    primaries: () => connected.then(() => connection.primaries()),
    close: () => void hasSocket.then(() => client.disconnect()).catch(ignore),
  };
}
