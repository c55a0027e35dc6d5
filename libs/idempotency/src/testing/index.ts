export { type LockServiceContractOptions, testLockService } from './lock-service-contract.js';
export type { Lock, LockRecord, UnfinishedQuery, UnfinishedRecord } from '../locks/lock.service.js';
