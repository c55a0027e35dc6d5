// Bundles an installed app. Only Nest's own optional imports are left out, so each of this package's must resolve by itself.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { createRequire, isBuiltin } from 'node:module';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { build } from 'esbuild';

function isNestsOptional(folder, importer, request) {
  const name = /^(@[\w-]+\/)?[a-z][\w.-]*(?=\/|$)/.exec(request)?.[0];
  const isMissing = name && !isBuiltin(request) && !existsSync(join(folder, 'node_modules', name));
  return Boolean(isMissing) && /node_modules\/@nestjs\/[^/]+(?!.*node_modules)/.test(importer);
}

export const BUNDLERS = {
  async esbuild(folder, entry, output) {
    const leaveOut = ({ importer, path }) => (isNestsOptional(folder, importer, path) ? { external: true } : undefined);
    await build({
      entryPoints: [entry],
      outfile: join(output, 'main.mjs'),
      bundle: true,
      platform: 'node',
      format: 'esm',
      banner: {
        js: "import { createRequire as requireFor } from 'node:module'; const require = requireFor(import.meta.url);",
      },
      logLevel: 'silent',
      plugins: [{ name: 'nest', setup: (plugin) => plugin.onResolve({ filter: /^[@a-z]/ }, leaveOut) }],
    });
    return 'main.mjs';
  },

  async webpack(folder, entry, output) {
    const webpack = createRequire(entry)('webpack');
    const stats = await promisify(webpack)({
      context: folder,
      entry,
      output: { path: output, filename: 'main.cjs' },
      mode: 'none',
      target: 'node',
      plugins: [
        new webpack.IgnorePlugin({ checkResource: (request, context) => isNestsOptional(folder, context, request) }),
      ],
    });
    assert.ok(!stats.hasErrors(), stats.toString('errors-only'));
    return 'main.cjs';
  },
};
