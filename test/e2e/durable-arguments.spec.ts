import { Injectable } from '@nestjs/common';
import { Durable } from 'nestjs-idempotent';
import { expect, it } from 'vitest';
import { boot } from '../support/app.js';

@Injectable()
class Checkout {
  @Durable('checkout') async pay(currency = 'EUR', coupon: string | null = 'none') {
    return { currency, coupon };
  }
}

it("gives a durable method's undefined argument its default, and leaves null as it is", async () => {
  const { app, service } = await boot({ providers: [Checkout] });
  const pay = () => app.get(Checkout).pay(undefined, null);
  expect(await service.run({ name: 'job', key: 'k', resumable: true }, pay)).toEqual({ currency: 'EUR', coupon: null });
});
