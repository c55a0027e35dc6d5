import { fromJson, toJson } from './json.js';

/** The result of a step or of `run()`, or the arguments of a durable method, as a record holds them. */
export interface StoredResult {
  readonly json: string;
  /** Which parts of it were instances of a class with serializer rules, if any were. */
  readonly classes?: string;
}

/** Throws where the value could not be given back. */
export function storeResult(value: unknown): StoredResult {
  return { json: toJson(value) };
}

/** Throws where this process cannot give a part of the value its serializer rules back. */
export function restoreResult({ json }: StoredResult): unknown {
  return fromJson(json);
}
