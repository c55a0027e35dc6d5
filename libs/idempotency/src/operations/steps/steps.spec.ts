import { setImmediate } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { afterCutOff, latestCalls } from '../../records/progress.js';
import { RunningOperation } from '../running-operation.js';

const SETTINGS: any = { resumable: true, resumeWithin: 1e9, branchWait: 15, isEffect: false };
const SHAPES = ['sequence', 'parallel', 'settled', 'fallback', 'slowFallback', 'nested', 'retry'] as const;

type Program = { id: string; shape: 'step' } | { id: string; shape: (typeof SHAPES)[number]; parts: Program[] };

function randomFrom(seed: number) {
  let state = Math.imul(seed + 1, 0x9e3779b1) >>> 0;
  return (below: number) => Math.floor(((state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32) * below);
}

function programFrom(random, depth: number, id = 's'): Program {
  if (depth === 0 || (id !== 's' && random(4) === 0)) return { id, shape: 'step' };
  const parts = [0, 1].map((index) => programFrom(random, depth - 1, id + index));
  return { id, shape: SHAPES[random(SHAPES.length)]!, parts };
}

/** Runs a random program through failures and crashes, and then with none. Resolves to the rules that were broken. */
async function faultsOf(seed: number): Promise<string[]> {
  const random = randomFrom(seed);
  const program = programFrom(random, 3);
  const [stored, faults, trace]: [any[], string[], string[]] = [[], [], []];

  for (let attempt = 0; attempt < 5; attempt++) {
    const steps = latestCalls(stored).map(afterCutOff);
    const isHealthy = attempt >= 3;
    let writesLeft = isHealthy || random(2) ? Infinity : 1 + random(10);
    let unwritten: any[] = [];
    let isOver = false;
    let crash;
    const crashed = new Promise((resolve) => (crash = resolve));
    const journal: any = {
      store: {},
      address: { key: 'key', fingerprint: '' },
      append: (_, entry) => unwritten.push(entry),
      async flush() {
        if (writesLeft-- <= 0) return (crash(), new Promise(() => {}));
        stored.push(...unwritten);
        unwritten = [];
        return true;
      },
    };
    const operation = new RunningOperation(journal, SETTINGS, { steps });
    const hadBegun = ({ id }: Program) => steps.some(({ name }) => name.startsWith(id));

    async function work(name: string) {
      if (steps.some((call) => call.name === name && call.state === 'finished')) faults.push(`${name} ran again`);
      for (let turns = random(3); turns > 0; turns--) await setImmediate();
      const fails = !isHealthy && random(3) === 0;
      trace.push(`${attempt}:${name}${fails ? '!' : ''}`);
      if (fails) throw new Error('down');
    }

    async function follow(node: Program): Promise<unknown> {
      if (node.shape === 'step') return operation.step(node.id, () => work(node.id));
      const [a, b] = node.parts as [Program, Program];
      switch (node.shape) {
        case 'sequence':
          return follow(a).then(() => follow(b));
        case 'parallel':
          return Promise.all([follow(a), follow(b)]);
        case 'settled': {
          const branches = [follow(a), follow(b)];
          await Promise.allSettled(branches);
          return Promise.all(branches);
        }
        case 'nested':
          return operation.step(node.id, () => follow(a).then(() => follow(b)));
        case 'retry': {
          const inside = (id) => operation.step(id, () => work(id));
          const once = () => operation.step(node.id, () => inside(a.id).then(() => inside(b.id)));
          return once().catch(once);
        }
        default:
          return follow(a).then(
            () => !isOver && hadBegun(b) && faults.push(`${a.id} succeeded after its fallback had begun`),
            async () => {
              if (node.shape === 'slowFallback') await setImmediate();
              return follow(b);
            },
          );
      }
    }

    const ended = operation
      .enter(() => follow(program))
      .catch(
        ({ message }) =>
          message === 'down' || isOver || faults.push(operation.openWorkflow().gate.unknownBecause ?? message),
      )
      .then(async () => {
        operation.end();
        await operation.idle();
        await journal.flush();
      });
    await Promise.race([ended, crashed]);
    [writesLeft, isOver] = [0, true];
    operation.end();
    if (operation.openWorkflow().gate.unknownBecause) faults.push(operation.openWorkflow().gate.unknownBecause);
  }
  const show = (n) => (n.parts ? `${n.shape}(${n.parts.map(show)})` : n.id);
  return faults.length ? [`seed ${seed}: ${faults[0]} ${show(program)} ${trace.join(' ')}`] : [];
}

it('resumes random programs with no repeated step, no rewritten fallback and no unknown outcome', async () => {
  const faults: string[] = [];
  for (let first = 0; first < 400; first += 50)
    faults.push(...(await Promise.all(Array.from({ length: 50 }, (_, index) => faultsOf(first + index)))).flat());
  expect(faults).toEqual([]);
});
