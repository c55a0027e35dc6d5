import { trace } from './trace.mjs';
import { clock } from './virtual/clock.mjs';

const LASTING = new Set(['freeze', 'delay', 'outage', 'outageThenCrash', 'slow', 'blackout']);

/** Says when each of a scenario's faults is due, and remembers those that have struck. */
export class Schedule {
  /** Each with `at`, and with `until`, when it was over. */
  struck = [];
  writes = 0;
  runs = 0;

  constructor(faults) {
    this.waiting = [...faults];
  }

  /** When the last fault so far is over. */
  get calmAt() {
    return this.struck.reduce((latest, { until }) => Math.max(latest, until), 0);
  }

  atWrite() {
    const write = ++this.writes;
    return this.take((fault) => fault.write === write);
  }

  atCall(label, nth) {
    return this.take((fault) => fault.call === label && fault.nth === nth);
  }

  afterTry(tries) {
    return this.take((fault) => fault.afterTry === tries);
  }

  /** The fault that makes each pause longer in the run that begins now. */
  atRun() {
    const run = ++this.runs;
    return this.take((fault) => fault.run === run);
  }

  take(isDue) {
    const index = this.waiting.findIndex(isDue);
    if (index < 0) return undefined;
    const [fault] = this.waiting.splice(index, 1);
    const ms = LASTING.has(fault.kind) ? fault.ms : 0;
    trace?.(`FAULT ${fault.kind}${ms ? ` for ${ms} ms` : ''}`);
    this.struck.push({ ...fault, at: clock.now, until: clock.now + ms });
    return this.struck.at(-1);
  }
}
