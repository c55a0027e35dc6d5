// On Fastify, a request with a key waits for the end of the event loop's iteration before its body is read.
import { AsyncLocalStorage } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { connect } from 'node:net';
import { PassThrough } from 'node:stream';
import { Body } from '@nestjs/common';
import { expect, it, vi } from 'vitest';
import { boot, route } from '../support/app.js';

const AMOUNTS = [1, 2, 3, 4, 5, 6, 7, 8];

function bootWithHook(handler, onRequest?) {
  const setup = (app) => onRequest && app.getHttpAdapter().getInstance().addHook('onRequest', onRequest);
  return boot({ platform: 'fastify', controllers: [route(handler, { params: [Body()] })], setup });
}

const sendBurst = ({ post }) =>
  Promise.all(AMOUNTS.map((amount) => post({ key: randomUUID(), body: { amount }, headers: { 'x-amount': amount } })));

it('loses no body to an earlier hook that listens to it too', async () => {
  const rawBodies: string[] = [];
  const keepRawBody = ({ raw }, _reply, done) => {
    raw.on('data', (chunk) => rawBodies.push(String(chunk)));
    done();
  };
  const responses = await sendBurst(await bootWithHook((body) => body, keepRawBody));
  expect(responses.map(({ json }) => json.amount)).toEqual(AMOUNTS);
  expect(rawBodies.toSorted()).toEqual(AMOUNTS.map((amount) => JSON.stringify({ amount })));
});

it.each(
  Object.entries({
    'a listener': (request) => request.on('data', () => {}),
    'a listener that comes a moment later': (request) => queueMicrotask(() => request.on('data', () => {})),
    'a pipe': (request) => request.pipe(new PassThrough().resume()),
    'code that only resumes the stream': (request) => request.resume(),
    'an iterator': (request) => request.toArray(),
  }),
)('loses neither the body nor the async context to %s that reads along during the wait', async (_, readAlong) => {
  const storage = new AsyncLocalStorage();
  const enter = ({ headers }, _reply, done) => storage.run(Number(headers['x-amount']), done);
  const booted = await bootWithHook((body) => [body.amount, storage.getStore()], enter);
  booted.app.getHttpServer().on('request', readAlong);
  const responses = await sendBurst(booted);
  expect(responses.map(({ json }) => json)).toEqual(AMOUNTS.map((amount) => [amount, amount]));
});

it('keeps each request in the async context that an earlier hook has given it', async () => {
  const storage = new AsyncLocalStorage();
  const enter = ({ headers }, _reply, done) => storage.run(Number(headers['x-amount']), done);
  const responses = await sendBurst(await bootWithHook(() => ({ amount: storage.getStore() }), enter));
  expect(responses.map(({ json }) => json.amount)).toEqual(AMOUNTS);
});

it('runs a request whose client has closed the connection right after sending it', async () => {
  const handler = vi.fn((body) => body);
  const { port } = await bootWithHook(handler);
  for (const amount of AMOUNTS) {
    const body = JSON.stringify({ amount });
    const head = [
      'POST /charges HTTP/1.1',
      'Host: localhost',
      `Idempotency-Key: ${randomUUID()}`,
      'Content-Type: application/json',
      `Content-Length: ${body.length}`,
    ];
    connect(port, '127.0.0.1')
      .end(`${head.join('\r\n')}\r\n\r\n${body}`)
      .resume();
  }
  await vi.waitFor(() => expect(handler).toHaveBeenCalledTimes(AMOUNTS.length), { timeout: 5000 });
});
