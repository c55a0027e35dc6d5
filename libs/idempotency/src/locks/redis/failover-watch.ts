import { performance } from 'node:perf_hooks';
import { logger } from '../../logger.js';
import type { PrimaryFinder } from './primary-finder.js';
import { ReplicaSet } from './replica-set.js';
import { askPrimaries, askReplication, type Replication, replicationOf } from './server-info.js';

const POLL_INTERVAL = 1000;
/** While no replica has been seen, writes look for one only this often. */
const LOOK_INTERVAL = 50;

/** Knows the replicas of each primary, from the writes and from a poll, and notices when a primary is replaced. */
export class FailoverWatch {
  private readonly replicaSets = new Map<string, ReplicaSet>();
  private primaryIds: string[] = [];
  private lookedAt = -Infinity;
  private isHidden = false;
  private isPolling = false;
  private timer?: NodeJS.Timeout;

  constructor(private readonly finder: PrimaryFinder) {}

  start(): void {
    this.timer ??= setInterval(() => void this.poll(), POLL_INTERVAL).unref();
  }

  stop(): void {
    clearInterval(this.timer);
    this.timer = undefined;
    this.finder.close();
    for (const replicas of this.replicaSets.values()) replicas.close();
  }

  /** For a batch: the ids of the primaries that miss a replica, or `undefined` if it need not look at replication. */
  distrusted(): string | undefined {
    if (this.isHidden) return undefined;
    if (this.replicaSets.size === 0) return performance.now() - this.lookedAt < LOOK_INTERVAL ? undefined : '';
    let ids = '';
    for (const { id, missesReplica } of this.replicaSets.values()) if (missesReplica) ids += `${id} `;
    return ids;
  }

  /** Takes a server's INFO, and returns the replicas that have to confirm what it has written. */
  observe(info: string, index?: string): ReplicaSet | undefined {
    const replication = replicationOf(info);
    this.lookedAt = performance.now();
    if (replication) return this.update(replication, index);
    if (!this.isHidden)
      logger.warn('Redis hides INFO replication, so writes cannot wait for its replicas, if it has any.');
    this.isHidden = true;
    return undefined;
  }

  /** Asks for a new connection, which Sentinel or the name of the server may lead to another primary. */
  async searchForPrimary(): Promise<void> {
    if (this.timer) await this.finder.search(this.primaryIds);
  }

  async poll(): Promise<void> {
    // An app that closes only its client must be able to exit.
    if (this.finder.app.isClosed()) return this.stop();
    if (this.isPolling || this.isHidden) return;
    this.isPolling = true;
    const isSettled = await this.askServers().catch(() => false);
    this.isPolling = false;
    if (!this.timer) return;
    const replicaSets = [...this.replicaSets.values()];
    for (const replicas of replicaSets) void replicas.probe();
    if (!isSettled || replicaSets.some(({ isInTrouble }) => isInTrouble)) await this.searchForPrimary();
  }

  /** Resolves to whether the connection leads where it should. A cluster redirects from a server that is demoted. */
  private async askServers(): Promise<boolean> {
    const { connection } = this.finder;
    const servers = await Promise.all(
      (await askPrimaries(connection)).map(async (server) => {
        const replication = await askReplication(server);
        if (replication) this.update(replication);
        else this.observe('');
        return replication;
      }),
    );
    this.primaryIds = servers.flatMap((server) => (server?.isPrimary ? [server.id] : []));
    return connection.isCluster || servers[0]?.isPrimary !== false;
  }

  private update({ id, isPrimary, replicas }: Replication, index?: string): ReplicaSet | undefined {
    if (!isPrimary) return undefined;
    if (replicas > 0 && !this.replicaSets.has(id)) {
      this.replicaSets.set(id, new ReplicaSet(id, () => this.finder.connectTo(id)));
    }
    const replicaSet = this.replicaSets.get(id);
    replicaSet?.observe(replicas, index);
    return replicaSet?.required ? replicaSet : undefined;
  }
}
