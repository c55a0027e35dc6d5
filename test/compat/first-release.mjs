import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, renameSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';

const COMMIT = 'b866bd8';
const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** Builds 0.1.0 from the repository's history, unless it is there, and returns the URL of its entry point. */
export function buildFirstRelease() {
  const target = join(ROOT, 'build/0.1.0');
  if (!existsSync(target)) {
    mkdirSync(join(ROOT, 'build'), { recursive: true });
    // A build that is cut off must not be taken for a whole one.
    const folder = mkdtempSync(`${target}-`);
    const archive = join(folder, 'source.tar');
    const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');
    execFileSync('git', ['archive', '-o', archive, COMMIT, 'libs', 'package.json', 'tsconfig.json'], { cwd: ROOT });
    execFileSync('tar', ['-xf', archive], { cwd: folder });
    execFileSync(process.execPath, [tsc, '-p', 'libs/idempotency/tsconfig.lib.json', '--noCheck'], { cwd: folder });
    renameSync(folder, target);
  }
  return pathToFileURL(join(target, 'dist/esm/index.js')).href;
}
