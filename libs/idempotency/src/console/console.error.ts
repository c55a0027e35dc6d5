import { messageOf } from '../errors.js';

/** The console's own refusal. It is no `HttpException`, so that it differs from what a resumed method throws. */
export class ConsoleError extends Error {
  constructor(
    message: string,
    readonly status: number = 400,
  ) {
    super(message);
  }
}

/** A message that was written for clients leaves its cause out, and an operator needs that too. */
export function reasonOf(error: unknown): string {
  const cause = error instanceof Error ? error.cause : undefined;
  return cause === undefined ? messageOf(error) : `${messageOf(error)} Cause: ${messageOf(cause)}`;
}
