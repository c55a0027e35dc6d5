// Makes a `RedisConnection` of a client or a cluster, of ioredis or of node-redis.

import { watchStoreClient } from '../../effects/index.js';
import { type CommandSender, senderFor } from './patches/ioredis-command.js';
import { corkUntilNextTick } from './patches/ioredis-cork.js';
import { databaseOf, type SelectingClient } from './patches/ioredis-database.js';
import { skipReadBuffer, type SocketOwner } from './patches/ioredis-socket.js';
import { hasKeyPrefix } from './patches/node-redis-key-prefix.js';
import type { Address, OwnConnection, RedisClient, RedisConnection, Sentinels } from './redis-connection.js';
import { randomInt } from 'node:crypto';

interface IoRedisOptions {
  db?: number;
  keyPrefix?: string;
  name?: string;
  sentinels?: Address[] | null;
  sentinelUsername?: string;
  sentinelPassword?: string;
  sentinelTLS?: object;
  natMap?: Record<string, Address> | ((address: string) => Address | null);
}

interface IoRedis extends CommandSender, SelectingClient, SocketOwner {
  readonly status: string;
  readonly options: IoRedisOptions;
  nodes?(role: 'master'): IoRedis[];
  duplicate(options?: object): IoRedis;
  on(event: 'error', listener: () => void): IoRedis;
  disconnect(): void;
}

interface NodeRedis {
  readonly isOpen: boolean;
  readonly options?: { database?: number; legacyMode?: boolean; socket?: object };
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

const IOREDIS_TO_SENTINEL = {
  ...IOREDIS_WITHOUT_RECONNECT,
  sentinels: null,
  db: 0,
  enableReadyCheck: false,
  replyMapping: 'legacy',
};
/** Sentinel's default, which ioredis assumes too. */
const SENTINEL_PORT = 26_379;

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
  watchStoreClient(client);
  return isIoRedis(client) ? fromIoRedis(client) : fromNodeRedis(client as NodeRedis);
}

function isIoRedis(client: object): client is IoRedis {
  return 'call' in client;
}

function fromIoRedis(client: IoRedis, keyPrefix = client.options.keyPrefix ?? ''): RedisConnection {
  const send = senderFor(client);
  const connection: RedisConnection = {
    isCluster: client.nodes !== undefined,
    keyPrefix,
    sentinels: sentinelsOf(client),
    send(command, args): Promise<unknown> {
      if (client.status === 'ready') skipReadBuffer(client);
      return send(command, args);
    },
    gatherWrites: () => corkUntilNextTick(client.nodes?.('master') ?? [client]),
    followsSelect: true,
    database: () => databaseOf(client),
    isClosed: () => client.status === 'end',
    async primaries(): Promise<RedisConnection[]> {
      if (!client.nodes) return [connection];
      // A cluster knows its nodes only once it is connected.
      if (client.status !== 'ready') await connection.send('ping', []);
      return client.nodes('master').map((node) => fromIoRedis(node, keyPrefix));
    },
    duplicate(): OwnConnection {
      if (client.nodes) return ownIoRedis(client.duplicate());
      // ioredis believes the first Sentinel that answers, and that one may be cut off together with the old primary.
      const sentinels = client.options.sentinels && fromRandomStart(client.options.sentinels);
      return ownIoRedis(client.duplicate({ ...IOREDIS_WITHOUT_RECONNECT, keyPrefix, sentinels }));
    },
  };
  return connection;
}

function fromRandomStart(addresses: Address[]): Address[] {
  const start = randomInt(addresses.length);
  return [...addresses.slice(start), ...addresses.slice(0, start)];
}

/** The store's own connections report their errors through their calls. The listener only keeps them out of the log. */
function ownIoRedis(client: IoRedis): OwnConnection {
  return { ...fromIoRedis(client.on('error', ignore)), close: () => client.disconnect() };
}

function sentinelsOf(client: IoRedis): Sentinels | undefined {
  const { sentinels, name = '', natMap, sentinelUsername, sentinelPassword, sentinelTLS } = client.options;
  if (!sentinels) return undefined;
  const options = { ...IOREDIS_TO_SENTINEL, username: sentinelUsername, password: sentinelPassword, tls: sentinelTLS };
  return {
    name,
    addresses: sentinels.map((address) => ({ port: SENTINEL_PORT, ...address })),
    translate(address): Address {
      const text = `${address.host}:${address.port}`;
      return (typeof natMap === 'function' ? natMap(text) : natMap?.[text]) ?? address;
    },
    connect: (address) => ownIoRedis(client.duplicate({ ...options, ...address })),
  };
}

function fromNodeRedis(client: NodeRedis): RedisConnection {
  const connection: RedisConnection = {
    isCluster: client.nodeClient !== undefined,
    keyPrefix: '',
    send: client.nodeClient
      ? (command, args, routingKey) => client.sendCommand(routingKey, false, [command, ...args], PLAIN_REPLIES)
      : (command, args) => client.sendCommand([command, ...args], PLAIN_REPLIES),
    followsSelect: false,
    database: () => client.options?.database,
    isClosed: () => !client.isOpen,
    async primaries(): Promise<RedisConnection[]> {
      if (!client.nodeClient) return [connection];
      return Promise.all(client.masters!.map(async (node) => fromNodeRedis(await client.nodeClient!(node))));
    },
    duplicate(): OwnConnection {
      if (client.nodeClient) return connectNodeRedis(client.duplicate({ clientSideCache: undefined }));
      // As with ioredis, a `WAIT` must never be sent again on a new connection.
      const socket = { ...client.options?.socket, reconnectStrategy: false };
      return connectNodeRedis(client.duplicate({ clientSideCache: undefined, socket }));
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
    close(): void {
      hasSocket.then(() => client.disconnect()).catch(ignore);
    },
  };
}
