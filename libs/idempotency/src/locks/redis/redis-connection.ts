/** A client or a cluster of ioredis or node-redis. Typed loosely, so that neither package has to be installed. */
export interface RedisClient {
  sendCommand(...args: never[]): unknown;
}

/** The one way in which this package talks to any Redis client. */
export interface RedisConnection {
  readonly isCluster: boolean;
  /** What the client puts before each key that a command names. */
  readonly keyPrefix: string;
  send(command: string, args: string[], routingKey?: string): Promise<unknown>;
  /** Whether it has been closed or has given up, so that it will not connect again by itself. */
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
