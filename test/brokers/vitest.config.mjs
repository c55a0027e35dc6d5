import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';
import base from '../../vitest.config.mjs';

export default defineConfig({
  root: fileURLToPath(new URL('../..', import.meta.url)),
  test: {
    ...base.test,
    include: ['test/brokers/*.spec.ts'],
    exclude: [],
    globalSetup: 'test/brokers/support/global-setup.mjs',
  },
});
