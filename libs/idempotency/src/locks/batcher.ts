const MAX_CHARACTERS = 2 ** 20;

interface Waiting<Result> {
  resolve(result: Result): void;
  reject(error: unknown): void;
}

/** Calls made in the same event-loop turn are sent as one batch. It never waits for more, so a lone call is not delayed. */
export class Batcher<Call, Result> {
  private calls: Call[] = [];
  private waiting: Waiting<Result>[] = [];
  private characters = 0;

  /** `send` resolves to one result for each call, in their order. A result may be a promise, and so fail by itself. */
  constructor(
    private readonly send: (calls: Call[]) => Promise<Result[]>,
    private readonly maxCalls = 128,
  ) {}

  add(call: Call, characters = 0): Promise<Result> {
    return new Promise((resolve, reject) => {
      if (this.calls.length === 0) setImmediate(this.flush);
      this.calls.push(call);
      this.waiting.push({ resolve, reject });
      this.characters += characters;
      if (this.calls.length >= this.maxCalls || this.characters >= MAX_CHARACTERS) this.flush();
    });
  }

  private readonly flush = (): void => {
    const { calls, waiting } = this;
    if (calls.length === 0) return;
    this.calls = [];
    this.waiting = [];
    this.characters = 0;
    this.send(calls).then(
      (results) => waiting.forEach((caller, index) => caller.resolve(results[index] as Result)),
      (error: unknown) => waiting.forEach((caller) => caller.reject(error)),
    );
  };
}
