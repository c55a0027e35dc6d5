export {
  idempotentFetch,
  IdempotentFetchError,
  type IdempotentFetchOptions,
  type IdempotentResponse,
} from './idempotent-fetch.js';
