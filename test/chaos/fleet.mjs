import { setTimeout as sleep } from 'node:timers/promises';
import { spawnApp } from '../support/process.mjs';
import { startProxy } from '../support/proxy.mjs';

const SIZE = 3;

const FAULTS = {
  async SIGKILL(member) {
    await member.app.stop();
    member.app = await member.start();
  },
  async SIGSTOP({ app }, time) {
    app.child.kill('SIGSTOP');
    await sleep(time);
    app.child.kill('SIGCONT');
  },
  cut: ({ proxy }, time) => (proxy.cut(), sleep(time).then(() => proxy.heal())),
  mute: ({ proxy }, time) => (proxy.mute(), sleep(time).then(() => proxy.heal())),
};

/** Instances of the app, each with a link of its own to the store. */
export async function startFleet(config) {
  const members = await Promise.all(
    Array.from({ length: SIZE }, async () => {
      const proxy = await startProxy(config.url);
      const start = () => spawnApp(new URL('app.mjs', import.meta.url), { ...config, url: proxy.url });
      return { proxy, start, app: await start() };
    }),
  );
  const pick = (random) => members[Math.floor(random() * SIZE)];

  return {
    pickPort: (random) => pick(random).app.port,

    /** Takes the faults in turn until `isDone`, most of them for longer than a lease. Resolves to their counts. */
    async torment(random, isDone) {
      const counts = Object.fromEntries(Object.keys(FAULTS).map((name) => [name, 0]));
      while (!isDone()) {
        for (const [name, inflict] of Object.entries(FAULTS)) {
          await sleep(100 + random() * 200);
          await inflict(pick(random), config.lease * (0.5 + random() * 2));
          counts[name]++;
        }
      }
      return counts;
    },

    stop: () => Promise.all(members.map(({ app, proxy }) => (proxy.stop(), app.stop()))),
  };
}
