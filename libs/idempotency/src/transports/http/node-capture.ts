import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import type { Readable } from 'node:stream';
import type { Answer } from '../../records/answer.js';
import type { HttpRoute } from './http-route.js';
import {
  answerOf,
  applyAnswerHeaders,
  type ResponseCapture,
  type ResponseListener,
  restoreHeaders,
  type SetHeader,
  removeAnswerHeaders,
} from './response-capture.js';

type Method = (...args: unknown[]) => unknown;
type Writing = Record<'write' | 'end' | 'writeHead' | 'flushHeaders', Method>;
type Callback = () => void;

const NOT_MODIFIED: Answer = { status: 304, type: undefined, headers: undefined, body: '' };

/** Records a Node response, as Express sends it, by standing in front of its `write` and `end`. */
export class NodeCapture implements ResponseCapture {
  /** Asked once the whole response is stored. */
  isNotModified?: () => boolean;
  private state: 'recording' | 'holding' | 'passing' = 'passing';
  private listener?: ResponseListener;
  private native!: Writing;
  private chunks: Buffer[] = [];
  private bytes = 0;
  private hasStarted = false;
  private isDisturbed = false;
  private readonly set: SetHeader = (name, value) => this.raw.setHeader(name, value);

  constructor(
    readonly raw: ServerResponse,
    private readonly route: HttpRoute,
  ) {}

  /** It has a response, or a part of one, that it has not let go of. */
  get isEngaged(): boolean {
    return this.state === 'holding' || (this.state === 'recording' && this.hasStarted);
  }

  setHeader(name: string, value: string): void {
    if (!this.raw.headersSent) this.raw.setHeader(name, value);
  }

  record(listener: ResponseListener): void {
    const response = this.raw as unknown as Writing;
    const { write, end, writeHead, flushHeaders } = response;
    this.native = { write, end, writeHead, flushHeaders };
    this.listener = listener;
    this.state = 'recording';
    response.write = (...args): unknown => (this.state === 'passing' ? write.apply(response, args) : this.write(args));
    response.end = (...args): unknown => (this.state === 'passing' ? end.apply(response, args) : this.end(args));
    response.writeHead = (...args): unknown =>
      this.state === 'passing' ? writeHead.apply(response, args) : this.writeHead(args);
    response.flushHeaders = (): unknown => (this.state === 'passing' ? flushHeaders.call(response) : this.start());
    this.raw.on('pipe', (source) => this.follow(source));
  }

  recordRawWrites(): void {}

  release(): void {
    if (this.state !== 'recording') return;
    this.pass();
    if (this.chunks.length > 0) this.native.write.call(this.raw, Buffer.concat(this.chunks.splice(0)));
  }

  substitute(answer: Answer): void {
    const response = this.raw as unknown as Record<string, Method>;
    const end = response.end!;
    let isSent = false;
    const send = (): unknown => {
      if (isSent || this.raw.headersSent) return response;
      isSent = true;
      this.raw.setHeader('Idempotent-Replayed', 'true');
      return this.sendAnswer(answer, end);
    };
    response.send = response.json = response.render = response.redirect = response.end = send;
    this.raw.on('pipe', send);
    const { write } = response;
    response.write = (...args): unknown => isSent || write!.apply(response, args);
  }

  send(): void {
    this.raw.end();
  }

  private sendAnswer(answer: Answer, end: Method, callback?: Callback): unknown {
    applyAnswerHeaders(this.raw, this.set, answer);
    if (answer.status === 204 || answer.status === 304) this.raw.removeHeader('Content-Length');
    else this.raw.setHeader('Content-Length', Buffer.byteLength(answer.body));
    return end.call(this.raw, answer.body, 'utf8', callback);
  }

  /** `pipe` lets go when the client hangs up, but the retry needs the rest. */
  private follow(source: Readable): void {
    if (this.state !== 'recording') return;
    this.listener!.onSource(source);
    this.raw.once('close', () =>
      process.nextTick(() => {
        if (this.state === 'recording' && source.readable) source.unpipe(this.raw).pipe(this.raw);
      }),
    );
  }

  private writeHead([status, ...rest]: unknown[]): unknown {
    if (this.state === 'holding') return this.disturb();
    this.raw.statusCode = status as number;
    if (typeof rest[0] === 'string') this.raw.statusMessage = rest.shift() as string;
    const given = (rest[0] ?? rest[1] ?? {}) as OutgoingHttpHeaders | string[];
    const list = (Array.isArray(given) ? given.flat() : Object.entries(given).flat()) as string[];
    for (let at = 0; at < list.length; at += 2) this.raw.removeHeader(list[at]!);
    for (let at = 0; at < list.length; at += 2) this.raw.appendHeader(list[at]!, list[at + 1]!);
    this.start();
    return this.raw;
  }

  private write(args: unknown[]): unknown {
    if (this.state === 'holding') return Boolean(this.disturb());
    this.start();
    if (this.state !== 'recording') return this.native.write.apply(this.raw, args);
    const callback = this.collect(args);
    if (callback) process.nextTick(callback);
    if (this.bytes > this.route.settings.maxResponseBytes) {
      void this.listener!.onEnd(this.raw.statusCode, undefined);
      this.release();
    }
    return true;
  }

  private end(args: unknown[]): unknown {
    if (this.state === 'holding') return this.disturb();
    const { raw, route } = this;
    const { statusCode: status } = raw;
    const headers = raw.getHeaders();
    const callback = this.collect(args);
    const body = this.chunks.length === 1 ? this.chunks[0]! : Buffer.concat(this.chunks);
    this.chunks = [];
    this.state = 'holding';

    const finish = (replacement?: Answer | void): void => {
      this.pass();
      if (replacement) removeAnswerHeaders(raw, route);
      else if (this.isDisturbed || raw.statusCode !== status) restoreHeaders(raw, this.set, status, headers);
      if (replacement) this.sendAnswer(replacement, this.native.end, callback);
      else if (this.isNotModified?.()) this.sendAnswer(NOT_MODIFIED, this.native.end, callback);
      else this.native.end.call(raw, body, 'utf8', callback);
    };
    this.listener!.onEnd(status, answerOf(status, headers, body, route))
      .then(finish)
      .catch((error: Error) => raw.destroy(error));
    return raw;
  }

  /** Takes the arguments of `write` or `end`, and returns their callback. */
  private collect(args: unknown[]): Callback | undefined {
    const [chunk, encoding] = args;
    if (chunk && typeof chunk !== 'function') {
      // Bytes are copied, since a writer may reuse its buffer once it is called back.
      const bytes =
        typeof chunk === 'string'
          ? Buffer.from(chunk, typeof encoding === 'string' ? (encoding as BufferEncoding) : 'utf8')
          : Buffer.from(chunk as Uint8Array);
      this.chunks.push(bytes);
      this.bytes += bytes.length;
    }
    return args.find((argument) => typeof argument === 'function') as Callback | undefined;
  }

  /** Error handlers ask `headersSent` whether they can still send a response of their own. */
  private start(): void {
    if (this.hasStarted) return;
    this.hasStarted = true;
    Object.defineProperty(this.raw, 'headersSent', { value: true, configurable: true });
    this.listener!.onStart(this.raw.statusCode);
  }

  private pass(): void {
    this.state = 'passing';
    this.listener = undefined;
    if (this.hasStarted) Reflect.deleteProperty(this.raw, 'headersSent');
  }

  private disturb(): unknown {
    this.isDisturbed = true;
    return this.raw;
  }
}
