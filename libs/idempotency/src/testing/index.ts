export { type LockServiceContractOptions, testLockService } from './lock-service-contract.js';
export type { Lock, LockRecord } from '../locks/lock.service.js';
