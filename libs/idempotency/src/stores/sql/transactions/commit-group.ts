// A speed trick, which changes no outcome: without it, an app whose pool is used up by atomic requests spends half as
// much CPU again on each. Transactions end one by one, so each request would complete its record with a statement
// nearly to itself, and run through code that has long left the processor's caches.

const MAX_MEMBERS = 16;
const MAX_DELAY = 10;

/** Lets requests that have committed at about the same time go on together. They hold no connection meanwhile. */
export class CommitGroup {
  private readonly members: (() => void)[] = [];
  private timer?: NodeJS.Timeout;

  get hasMembers(): boolean {
    return this.members.length > 0;
  }

  /** Resolves once the group is full, or its first member has waited long enough. */
  join(): Promise<void> {
    return new Promise((resolve) => {
      const count = this.members.push(resolve);
      if (count === 1) this.timer = setTimeout(() => this.dismiss(), MAX_DELAY);
      if (count === MAX_MEMBERS) this.dismiss();
    });
  }

  private dismiss(): void {
    clearTimeout(this.timer);
    for (const goOn of this.members.splice(0)) goOn();
  }
}
