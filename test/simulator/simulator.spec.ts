import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { describe, expect, it } from 'vitest';

const MAIN = fileURLToPath(new URL('main.mjs', import.meta.url));

function simulate(...options: string[]) {
  return new Promise<{ status: unknown; output: string }>((resolve) =>
    execFile(process.execPath, [MAIN, '--workers', '1', ...options], (error, stdout, stderr) =>
      resolve({ status: error ? error.code : 0, output: stdout + stderr }),
    ),
  );
}

describe('the simulator', { timeout: 180_000 }, () => {
  it('passes its first seeds, which reach every ending', async () => {
    const { status, output } = await simulate('--seeds', '2500');

    expect(status, output).toBe(0);
    for (const ending of ['success', 'failure', 'cancelled', 'listed and reported'])
      expect(output).toMatch(new RegExp(`\\d  ending: ${ending}\n`));
    expect(output).toContain('with no client: it ended');
    expect(output).toContain('operator: settle as result');
  });

  it.each([
    ['patched() overlooks an open step inside a finished one', '187738'],
    ['a success that the store never got is not followed by a cancellation', '795547'],
    ["a late branch's refusal does not keep the run from an earlier step", '334903'],
    ['a cancellation gets past a race whose loser is open', '389228'],
    ['a final failure does not wait for the inside of a step that an operator says did not happen', '408111'],
    ['an undo that is offered too late is reported, and not tried for ever', '673750'],
    ["a dead owner's late write does not hide an alert that a crash has lost", '850684'],
    ["recovery gives up where a race's loser has a step inside it that is too old", '855078'],
  ])('%s', async (_name, seed) => {
    const { status, output } = await simulate('--from', seed, '--seeds', '1');

    expect(status, output).toBe(0);
  });

  it('catches every broken row of the step tables', async () => {
    const { status, output } = await simulate('--break', '--seeds', '20000');

    expect(status, output).toBe(0);
    expect(output).toMatch(/^STEP_RULES .* is left out: seed \d+ breaks/m);
    expect(output).toMatch(/^END_RULES .* is left out: seed \d+ breaks/m);
  });

  it('gives the same trace for the same seed', async () => {
    const [first, second] = await Promise.all([simulate('--seed', '1'), simulate('--seed', '1')]);

    expect(first.output).toContain('FAULT');
    expect(second).toEqual(first);
  });
});
