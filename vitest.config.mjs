import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';

const source = fileURLToPath(new URL('libs/idempotency/src', import.meta.url));

export default defineConfig({
  test: {
    include: ['{libs,apps,test}/**/*.spec.ts'],
    exclude: ['test/brokers/**', 'test/package/**'],
    globalSetup: 'test/support/global-setup.mjs',
    testTimeout: 30_000,
    hookTimeout: 60_000,
    alias: [{ find: /^nestjs-idempotent(.*)$/, replacement: `${source}$1/index.ts` }],
  },
});
