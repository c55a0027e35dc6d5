/** A client or a cluster of ioredis or node-redis. Typed loosely, so that neither package has to be installed. */
export interface RedisClient {
  sendCommand(...args: never[]): unknown;
}

/** The one way in which this package talks to any Redis client. */
export interface RedisConnection {
  readonly isCluster: boolean;
  /** What the client puts before each key that a command names. */
  readonly keyPrefix: string;
  /** For a client that finds its server through Sentinel. */
  readonly sentinels?: Sentinels;
  send(command: string, args: string[], routingKey?: string): Promise<unknown>;
  /** Lets the commands of this tick share a write to each server. node-redis does that by itself. */
  gatherWrites?(): void;
  /** Whether `database()` follows a `select()`, as with ioredis. node-redis tells only what its options name. */
  readonly followsSelect: boolean;
  /** The database that the client means to be in, if it says so. */
  database(): number | undefined;
  /** Whether the client has been closed or has given up, so that it will not connect again by itself. */
  isClosed(): boolean;
  /** A connection to each server that holds keys. */
  primaries(): Promise<RedisConnection[]>;
  /** Connects anew with the same settings. A duplicate of a single server's connection never reconnects. */
  duplicate(): OwnConnection;
}

/** A connection that the store has opened, and has to close. */
export interface OwnConnection extends RedisConnection {
  close(): void;
}

export interface Address {
  readonly host?: string;
  readonly port?: number;
}

/** The Sentinels that an ioredis client is set up with. */
export interface Sentinels {
  /** The name under which they monitor the primary. */
  readonly name: string;
  readonly addresses: Address[];
  /** Applies the client's `natMap` to an address that a Sentinel has given. */
  translate(address: Address): Address;
  connect(address: Address): OwnConnection;
}
