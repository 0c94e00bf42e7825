import { readFileSync } from 'node:fs';
import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Injectable, Post } from '@nestjs/common';
import { currentCall, Idempotent, MemoryIdempotencyStore } from 'nestjs-ballast';
import { ClassRegistry } from '../../lib/policies/idempotency/class-registry.js';
import { readRecord, type Recordable, writeRecord } from '../../lib/policies/idempotency/record.js';
import { bootService, platforms, serve } from '../support/app.js';

// Users' stores and gateways hold these values. If a test here fails, fix the code, not the fixture.
const fixture = (name: string) =>
  JSON.parse(readFileSync(`test/idempotency/fixtures/${name}-v1.json`, 'utf8'));
const identities = fixture('identities');
const records = fixture('records');

function watchedStore() {
  const store = new MemoryIdempotencyStore();
  const claim = jest.spyOn(store, 'claim');
  const identity = (downstream: string) => {
    const [{ key, fingerprint }] = claim.mock.lastCall!;
    return { key, fingerprint, downstream };
  };
  return { store, identity };
}

describe('the key hash, fingerprint and downstream key', () => {
  it('of a method never change', async () => {
    @Injectable()
    class Payments {
      @Idempotent({ key: (id) => id })
      async charge(_id: string, _order: object) {
        return currentCall().idempotencyKey('charge');
      }
    }
    const { store, identity } = watchedStore();
    const { service } = await bootService(Payments, { idempotency: { store } });
    const order = { file: Buffer.from('pdf'), at: new Date(0), amount: 5 };
    expect(identity(await service.charge('order-1', order))).toEqual(identities.method);
  });

  it.each(platforms)('of a route on %s never change', async (platform) => {
    @Controller()
    class Orders {
      @Post('orders')
      @Idempotent({ scope: (request) => request.headers['x-user'] })
      create() {
        return currentCall().idempotencyKey('charge');
      }
    }
    const { store, identity } = watchedStore();
    const { post } = await serve(platform, { controllers: [Orders] }, { idempotency: { store } });
    const send = async (headers: object) => {
      const reply = await post(
        '/orders?x=1',
        { b: [1, 'é'], a: null },
        { 'idempotency-key': 'k', ...headers },
      );
      return identity(await reply.text());
    };
    expect(await send({ 'x-user': '42' })).toEqual(identities.scopedRoute);
    expect(await send({ authorization: 'Bearer t' })).toEqual(identities.routeWithCredentials);
  });
});

describe('records of version 1', () => {
  class Receipt {
    id = 7;
  }
  class Page extends Array {
    total = 9;
  }
  class Declined extends Error {
    code = 51;
  }
  const registry = new ClassRegistry([Receipt, Page, Declined], () => undefined);
  const receipt = new Receipt();
  const content = [
    ...['text', 1.5, true, null, undefined, NaN, -0, 12n, new Date(5)],
    ...[Buffer.from([0, 255]), new Uint8Array([1]), /a+/i, new URL('https://shop.example')],
    ...[new Set([1]), new Map([['a', 2]]), { a: 1 }, Object.create(null)],
    ...[Page.from([1]), receipt, receipt],
  ];
  const head = { status: 201, headers: { location: '/orders/1' } };
  const json = { 'content-type': 'application/json' };

  it.each<[string, Recordable]>([
    ['value', { kind: 'value', content }],
    ['values', { kind: 'values', content: [1, 2] }],
    ['error', { kind: 'error', content: new Declined('no funds') }],
    ['valueWithHead', { kind: 'value', content: 1, head }],
    ['response', { kind: 'response', status: 201, headers: json, body: Buffer.from('{"id":7}') }],
  ])('write and read %s', (name, outcome) => {
    expect(writeRecord(outcome, registry, 10_000, () => undefined)).toBe(records[name]);
    expect(readRecord(records[name], registry)).toEqual(outcome);
  });

  it('write and refuse an unreadable one', () => {
    const reason = 'its response is a stream';
    expect(writeRecord({ kind: 'unreadable', reason }, registry, 1, () => undefined)).toBe(
      records.unreadable,
    );
    expect(() => readRecord(records.unreadable, registry)).toThrow(reason);
  });
});
