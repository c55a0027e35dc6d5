import { ConflictException, Injectable, UnauthorizedException } from '@nestjs/common';
import { currentOperation, Durable, OutcomeUnknownError } from 'nestjs-idempotent';
import { IdempotencyConsoleModule } from 'nestjs-idempotent/console';
import { boot, send } from './app.js';

const requestOf = (context) => context.switchToHttp().getRequest();

export const GUARDS = {
  bearer: {
    canActivate(context) {
      if (requestOf(context).headers.authorization !== 'Bearer secret') throw new UnauthorizedException('Bad token.');
      requestOf(context).user = { id: 7, email: 'ops@example.com' };
      return true;
    },
  },
  cookie: { canActivate: (context) => requestOf(context).headers.cookie === 'session=secret' },
  basic: {
    canActivate(context) {
      if (requestOf(context).headers.authorization === `Basic ${btoa('ops:secret')}`) return true;
      context.switchToHttp().getResponse().header('WWW-Authenticate', 'Basic realm="console"');
      throw new UnauthorizedException();
    },
  },
};

/** Charges, and then ships by calling `ship`, which a test replaces. */
@Injectable()
class Checkout {
  keys: string[] = [];
  ship: () => unknown = () => {
    throw new OutcomeUnknownError('The warehouse timed out.');
  };

  @Durable('checkout')
  async pay(payment) {
    const operation = currentOperation();
    await operation.step('charge', (key) => (this.keys.push(key), payment), {
      undo: () => Promise.reject(new Error('The refund failed.')),
    });
    await operation.step('ship', (key) => {
      this.keys.push(key);
      if (payment.isSoldOut) throw new ConflictException('Sold out.');
      return this.ship();
    });
    return 'shipped';
  }
}

/** Boots an app with the console at /ops. `order` leaves a durable operation interrupted, until `ship` is replaced. */
export async function bootConsole({ register = {}, base = '/ops', ...rest }: any = {}) {
  const booted = await boot({
    ...rest,
    imports: [IdempotencyConsoleModule.register({ path: 'ops', guards: [GUARDS.bearer], ...register })],
    providers: [Checkout, ...(rest.providers ?? [])],
  });
  const { app, port, service } = booted;
  const checkout = app.get(Checkout);
  const run = (key, { description = { amount: 4900 }, payment = { id: 'ch_1' } }: any = {}) =>
    service.run({ name: 'orders', scope: 'cus_42', key, description, resumable: true }, () => checkout.pay(payment));
  const order = async (key, details?) => {
    await run(key, details).catch(() => {});
    return (await service.inspect({ route: 'orders', scope: 'cus_42', key }))!.id;
  };
  const call = (method, path, body, headers) =>
    send(port, { method, path: base + path, body, headers: { authorization: 'Bearer secret', ...headers } });
  const get = (path, headers?) => call('GET', path, null, headers);
  const act = async (id, action, body = {}, headers?) => {
    const { revision } = (await get(`/records/${id}`, { authorization: headers?.authorization ?? 'Bearer secret' }))
      .json;
    return call('POST', `/records/${id}/${action}`, { revision, ...body }, headers);
  };
  const stateOf = async (id) => (await service.inspect({ id }))?.state;
  return { ...booted, checkout, run, order, call, get, act, stateOf, url: `http://127.0.0.1:${port}${base}` };
}
