import 'reflect-metadata';
import { PassThrough } from 'node:stream';
import { OmitType } from '@nestjs/mapped-types';
import { Exclude, Expose, instanceToPlain, Transform, Type } from 'class-transformer';
import { of } from 'rxjs';
import { beforeAll, describe, expect, it, vi } from 'vitest';
import { loadClassTransformer } from '../patches/class-transformer.js';
import { restoreResult, storeArguments, storeResult } from './result.js';

beforeAll(loadClassTransformer);

const roundTrip = (value): any => restoreResult(storeResult(value));
const sent = (value, options?) => JSON.parse(JSON.stringify(instanceToPlain(value, options)));

class Id {
  readonly #hex = 'abcdef';
  toHexString() {
    return this.#hex;
  }
  toJSON() {
    return this.#hex;
  }
}

class Member {
  id = 1;
  @Exclude() hash = 'SECRET';
  @Transform(({ value }) => `**** ${value.slice(-4)}`) card = '4242424242424242';
  @Expose({ groups: ['admin'] }) email = 'a@example.com';
  @Expose({ since: 2, name: 'nick' }) name = 'Ann';
  @Transform(({ value }) => value.getUTCFullYear()) born = new Date(0);
}

class Admin extends Member {
  level = 3;
}

@Exclude()
class Closed {
  readonly #pin = '1234';
  @Expose() shown = 'yes';
  at = new Date(0);
  @Expose() get hint() {
    return this.#pin[0];
  }
  @Expose() year() {
    return this.at.getUTCFullYear();
  }
}

class Reopened extends Closed {}

class Document {
  @Transform(({ value }) => value.toHexString().slice(0, 2)) _id = new Id();
  @Transform(({ value }) => (value[0] instanceof Id ? 'masked' : value)) owners = [new Id()];
  @Transform(({ obj }) => obj._id.toHexString().length) size = 0;
  @Transform(({ value }) => value.length) file = Buffer.from('abc');
  @Transform(({ value, options }) => (options.groups ? value : 'hidden')) note = 'note';
  @Transform(({ value }) => value.filter(({ id }) => id === 1)) members = [new Member()];
}

class Card {
  kind = 'card';
}

class Team {
  // oxlint-disable-next-line typescript/no-misused-spread -- a row with no class
  @Type(() => Member) row = { ...new Member() };
  @Type(() => Object, { discriminator: { property: 'type', subTypes: [{ value: Card, name: 'card' }] } })
  method = new Card();
}

class Price {
  @Exclude() cost = 1;
  @Transform(({ value }) => value / 100) cents = 4900;
  toJSON() {
    return instanceToPlain(this);
  }
}

class Row {
  @Exclude() hash = 'SECRET';
  @Transform(({ value }) => value / 100) cents = 4900;
  toJSON() {
    return { hash: this.hash, cents: this.cents };
  }
}

class Wide {
  @Expose({ groups: ['admin'] }) email = 'a@example.com';
  @Transform(({ value }) => value / 100) cents = 4900;
  toJSON() {
    return instanceToPlain(this, { groups: ['admin'] });
  }
}

class Page {
  rows = [new Row()];
  prices = [new Price()];
  toJSON() {
    return { rows: this.rows.map((row) => row.toJSON()), prices: instanceToPlain(this.prices) };
  }
}

class Public extends OmitType(Member, ['id']) {}
class AlsoPublic extends OmitType(Member, ['id']) {}

describe.each([Member, Admin, Closed, Reopened, Document, Team, Price, Row, Wide, Page, Public, AlsoPublic])(
  '%o',
  (Entity) => {
    const nested = () => ({ pages: [[{ entity: new Entity() }]], first: new Entity() });

    it.each([undefined, { groups: ['admin'] }, { version: 1 }])(
      'serializes as the instance does, with %j',
      (options) => {
        const expected = sent(nested(), options);
        expect(sent(roundTrip(nested()), options)).toEqual(expected);
        // As when run() returns the result of its step.
        expect(sent(roundTrip(roundTrip(nested())), options)).toEqual(expected);
      },
    );

    it('is plain JSON to the handler and to 0.1.0', () => {
      const json = JSON.stringify(nested());
      expect([storeResult(nested()).json, JSON.stringify(roundTrip(nested()))]).toEqual([json, json]);
    });
  },
);

it("hides in the copies that a parent's toJSON() makes, and does not mix up their values", () => {
  const page = Object.assign(new Page(), { rows: [new Row(), Object.assign(new Row(), { cents: 100 })] });
  page.toJSON = () => ({ rows: page.rows.map((row) => row.toJSON()).toReversed(), prices: [] });
  expect(sent(roundTrip(page)).rows).toEqual([{ cents: 1 }, { cents: 49 }]);
});

it('masks what the handler sets after the step', () => {
  const member = Object.assign(roundTrip(new Member()), { card: '5555555555554444' });
  expect([member.born, sent(member).card]).toEqual(['1970-01-01T00:00:00.000Z', '**** 4444']);
});

it('fails closed for two classes that it cannot tell apart, and for a class or a rule that is gone', () => {
  const twin = (hidden: string) => {
    class Twin {
      a = 1;
      b = 2;
    }
    Exclude()(Twin.prototype, hidden);
    return new Twin();
  };
  const [a, b] = [storeResult(twin('a')), storeResult(twin('b'))];
  expect([sent(restoreResult(a)), sent(restoreResult(b))]).toEqual([{ b: 2 }, { a: 1 }]);
  expect(() => storeResult(twin('a'))).toThrow('two classes');
  expect(() => restoreResult(a)).toThrow('two classes');
  for (const name of ['Twin', 'Exclude b'])
    expect(() => restoreResult({ ...b, classes: b.classes!.replace(name, 'Gone') })).toThrow('is gone');
});

it("keeps the values of getters, and starts no ORM's lazy relation", () => {
  const query = vi.fn();
  class Order {
    cents = 4900;
    get total() {
      return { usd: this.cents / 100 };
    }
    get reversed() {
      return new Order();
    }
    get broken() {
      throw new Error('not loaded');
    }
  }
  const order = roundTrip(roundTrip([Object.defineProperty(new Order(), 'lines', { get: query })]))[0];
  expect([order.total, order.reversed.total, JSON.stringify(order)]).toEqual([
    { usd: 49 },
    { usd: 49 },
    '{"cents":4900}',
  ]);
  expect(query).not.toHaveBeenCalled();
});

it('stores only JSON for an ordinary result', () => {
  class Dto {}
  const values = [
    undefined,
    null,
    {},
    [undefined],
    { at: new Date(0) },
    Buffer.from('a'),
    new Dto(),
    Object.assign(new Dto(), { id: 1 }),
    new Id(),
  ];
  for (const value of [...values, new URL('https://example.com'), new Uint8Array(), Object.create(null)])
    expect(storeResult(value)).toStrictEqual({ json: JSON.stringify(value) ?? '' });
});

it('refuses an object with no data of its own, at any depth', () => {
  class Vault {
    readonly #secret = 1;
    get secret() {
      return this.#secret;
    }
  }
  const streams = [new PassThrough(), new ReadableStream(), of(1), new Blob([])];
  for (const value of [
    ...streams,
    new Response('a'),
    new Headers(),
    new Vault(),
    new Error('a'),
    Promise.resolve(),
    /a/,
  ]) {
    expect(() => storeResult(value)).toThrow('no data of its own');
    expect(() => storeResult({ items: [value] })).toThrow('no data of its own');
  }
});

it('gives back an undefined argument, beside the others', () => {
  const [first, member, ...rest] = restoreResult(storeArguments([undefined, new Member(), null, undefined])) as any[];
  expect([first, sent(member), rest]).toStrictEqual([undefined, sent(new Member()), [null, undefined]]);
});
