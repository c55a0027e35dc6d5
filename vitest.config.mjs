import { defineConfig } from 'vitest/config';

export default defineConfig({
  resolve: { tsconfigPaths: true },
  test: {
    include: ['{libs,apps,test}/**/*.spec.ts'],
    exclude: ['test/package/**'],
    globalSetup: 'test/support/global-setup.mjs',
    testTimeout: 30_000,
    hookTimeout: 60_000,
    // Nest loads graphql through Node. A second, transformed copy would not know the first one's types.
    alias: [{ find: /^graphql$/, replacement: 'graphql/index.js' }],
  },
});
