// Interceptors that change a result or an error in place, and results with a getter that throws.
import { setTimeout as sleep } from 'node:timers/promises';
import { ApolloDriver } from '@nestjs/apollo';
import { Controller, UseInterceptors } from '@nestjs/common';
import { Field, Float, GraphQLModule, Mutation, ObjectType, Query, Resolver } from '@nestjs/graphql';
import { ClientProxyFactory, MessagePattern, RpcException, Transport } from '@nestjs/microservices';
import { finalFailure, Idempotent, LocalLockService } from 'nestjs-idempotent';
import { concatMap, finalize, lastValueFrom, of, tap, toArray } from 'rxjs';
import { beforeEach, describe, expect, it, onTestFinished, vi } from 'vitest';
import { boot } from '../support/app.js';
import { unusedPort } from '../support/servers.mjs';

const handler = vi.fn();
const operator = vi.fn();
beforeEach(() => {
  handler.mockReset().mockImplementation(() => sleep(50, { amount: 4900 }));
  operator.mockReset().mockImplementation(() => tap());
});

const Intercepted = UseInterceptors({ intercept: (_, next) => next.handle().pipe(operator()) });

@ObjectType()
class Receipt {
  @Field(() => Float) amount!: number;
  @Field(() => Float, { nullable: true }) tax?: number;
  @Field(() => String, { nullable: true }) refusal?: string;
}

@Resolver()
class Mutations {
  @Query(() => String) version() {}
  @Mutation(() => Receipt) @Idempotent() @Intercepted pay() {
    return handler();
  }
}

@Controller()
class Messages {
  @MessagePattern('pay') @Idempotent() @Intercepted pay() {
    return handler();
  }
}

/** A store whose write takes a round trip, in which a change that nobody awaits can land. */
class DistantStore extends LocalLockService {
  override async finish(...args: Parameters<LocalLockService['finish']>) {
    await sleep(20);
    return super.finish(...args);
  }
}

async function startMutation(options = {}) {
  const imports = [GraphQLModule.forRoot({ driver: ApolloDriver, playground: false, autoSchemaFile: true })];
  const app = await boot({ options, imports, providers: [Mutations] });
  return async (fields = 'amount') => {
    const { json } = await app.post({ path: '/graphql', body: { query: `mutation { pay { ${fields} } }` } });
    return json.data ? [json.data.pay] : json.errors[0].extensions;
  };
}

async function startMessage(options = {}) {
  const config: any = { transport: Transport.TCP, options: { host: '127.0.0.1', port: await unusedPort() } };
  await boot({
    options,
    controllers: [Messages],
    setup: (app) => (app.connectMicroservice(config), app.startAllMicroservices()),
  });
  const client = ClientProxyFactory.create(config);
  onTestFinished(() => client.close());
  return () => lastValueFrom(client.send('pay', { idempotencyKey: 'k' }).pipe(toArray())).catch((error) => error);
}

const toUnits = (receipt) => void (receipt.amount /= 100);

const IN_PLACE = {
  'as it passes': () => tap(toUnits),
  'after it has waited': () => concatMap((receipt) => sleep(1, receipt).then(() => (toUnits(receipt), receipt))),
  'in finalize()': () => (results) => {
    const seen: unknown[] = [];
    return results.pipe(
      tap((receipt) => seen.push(receipt)),
      finalize(() => seen.forEach(toUnits)),
    );
  },
};

describe.each([
  ['a mutation', startMutation],
  ['a message', startMessage],
])('%s', (_kind, start) => {
  it.each(Object.entries(IN_PLACE))('has one answer when an interceptor changes it %s', async (_when, change) => {
    operator.mockImplementation(change);
    const pay = await start();
    const duplicates = await Promise.all([pay(), pay(), pay()]);
    expect(duplicates).toEqual(Array(3).fill([{ amount: 49 }]));
    expect(await pay()).toEqual([{ amount: 49 }]);
    expect(handler).toHaveBeenCalledOnce();
  });

  it.each([
    ['in setImmediate()', () => tap((receipt) => void setImmediate(toUnits, receipt))],
    ['in an async tap()', () => tap((receipt) => sleep(1, receipt).then(toUnits))],
  ])('has one answer when an interceptor changes it %s, and does not wait for that', async (_when, change) => {
    operator.mockImplementation(change);
    const pay = await start({ lock: new DistantStore() });
    expect(await pay(), 'the first answer').toEqual([{ amount: 4900 }]);
    expect(await pay(), 'the replay').toEqual([{ amount: 4900 }]);
  });

  it('has one final failure when an interceptor changes it, also for duplicates that wait', async () => {
    const content = { amount: 4900 };
    const failure =
      start === startMessage ? new RpcException(content) : Object.assign(new Error('short'), { extensions: content });
    handler.mockImplementation(() => sleep(50).then(() => Promise.reject(finalFailure(failure))));
    operator.mockImplementation(() => tap({ error: (error) => toUnits(error.extensions ?? error.getError()) }));
    const pay = await start();
    const duplicates = await Promise.all([pay(), pay(), pay(), pay()]);
    expect(duplicates.map(({ amount }) => amount)).toEqual([49, 49, 49, 49]);
    expect((await pay()).amount).toBe(49);
    expect(handler).toHaveBeenCalledOnce();
  });
});

it('replays each value of a stream as an interceptor has left it', async () => {
  handler.mockReturnValue(of({ amount: 4900 }, { amount: 100 }));
  operator.mockImplementation(() => tap(toUnits));
  const pay = await startMessage();
  expect(await pay()).toEqual([{ amount: 49 }, { amount: 1 }]);
  expect(await pay()).toEqual([{ amount: 49 }, { amount: 1 }]);
});

describe('a mutation whose result has an enumerable getter that throws', () => {
  const withTax = (fields) =>
    Object.defineProperty(fields, 'tax', {
      enumerable: true,
      get() {
        throw new Error('The lines are not loaded.');
      },
    });
  class Copying {
    toJSON() {
      return Object.fromEntries(Object.entries(this));
    }
  }

  it.each([
    ['on itself', () => withTax({ amount: 49 })],
    ['outside the schema', () => ({ amount: 49, orders: [withTax({ id: 1 })] })],
    ['behind its toJSON()', () => withTax(Object.assign(new Copying(), { amount: 49 }))],
    ['behind a toJSON() outside the schema', () => ({ amount: 49, order: withTax(new Copying()) })],
    ['in the value of a scalar', () => ({ amount: 49, refusal: withTax({}) })],
    ['on the error of a field', () => ({ amount: 49, refusal: withTax(new Error('no')) })],
  ])('is replayed with the getter %s', async (_where, result) => {
    handler.mockImplementation(result);
    const pay = await startMutation();
    expect(await pay()).toEqual([{ amount: 49 }]);
    expect(await pay()).toEqual([{ amount: 49 }]);
    expect(handler).toHaveBeenCalledOnce();
  });

  it('is replayed where the query asks for that field', async () => {
    handler.mockImplementation(() => withTax({ amount: 49 }));
    const pay = await startMutation();
    expect(await pay('amount tax')).toEqual([{ amount: 49, tax: null }]);
    expect(await pay('amount tax')).toEqual([{ amount: 49, tax: null }]);
  });
});

describe('a message with plain data', () => {
  it('is replayed where it is too large as JSON, but holds one object many times', async () => {
    const customer = { note: 'x'.repeat(1000) };
    const rows = Array.from({ length: 100 }, () => ({ customer }));
    handler.mockImplementation(() => rows);
    const pay = await startMessage({ maxResponseBytes: 20_000 });
    expect(await pay(), 'the first answer').toEqual([rows]);
    expect(await pay(), 'the replay').toEqual([rows]);
    expect(handler).toHaveBeenCalledOnce();
  });

  it('has one answer when a late change makes it unfit for JSON', async () => {
    operator.mockImplementation(() => tap((receipt: any) => void setImmediate(() => (receipt.amount = 49n))));
    const pay = await startMessage({ lock: new DistantStore() });
    expect(await pay(), 'the first answer').toEqual([{ amount: 4900 }]);
    expect(await pay(), 'the replay').toEqual([{ amount: 4900 }]);
  });
});
