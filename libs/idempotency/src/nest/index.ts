// The wiring into Nest: the decorators, the interceptor, the boot and the shutdown.
export { HandlerDeclarations } from './boot/handler-declarations.js';
export { HandlerSurvey } from './boot/handler-survey.js';
export { Lifecycle } from './boot/lifecycle.js';
export { provePatches } from './boot/patch-proof.js';
export { CurrentOperation } from './current-operation.decorator.js';
export { type Feature, FEATURES, type HandlerTransport } from './feature.js';
export { type Handler, httpMethodOf, isEventHandler, isHttpRoute, metadata, patternsOf } from './handler-metadata.js';
export { IdempotencyInterceptor } from './idempotency.interceptor.js';
export { Idempotent } from './idempotent.decorator.js';
export { NEST_METADATA } from './patches/nest-metadata.js';
export { instancesIn, type Provided, providedIn } from './patches/nest-providers.js';
export { DECLARATIONS, Routes } from './routes.js';
