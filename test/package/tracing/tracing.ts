// Loaded first, as an app loads its instrumentation.
import { registerInstrumentations } from '@opentelemetry/instrumentation';
import { NestInstrumentation } from '@opentelemetry/instrumentation-nestjs-core';
import { NodeTracerProvider } from '@opentelemetry/sdk-trace-node';

/** How many spans have ended, by name. */
export const spans = new Map<string, number>();

const counter = {
  onStart(): void {},
  onEnd: ({ name }: { name: string }): void => void spans.set(name, (spans.get(name) ?? 0) + 1),
  async forceFlush(): Promise<void> {},
  async shutdown(): Promise<void> {},
};
new NodeTracerProvider({ spanProcessors: [counter] }).register();
registerInstrumentations({ instrumentations: [new NestInstrumentation()] });
