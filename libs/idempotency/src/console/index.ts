export { IdempotencyConsoleModule } from './console.module.js';
export type { IdempotencyConsoleOptions } from './console.options.js';
