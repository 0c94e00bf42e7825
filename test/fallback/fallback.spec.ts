import { describe, expect, it, jest } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import { CircuitOpenError, Fallback, IdempotencyError } from 'nestjs-ballast';
import { abortError } from '../../lib/classify/errors.js';
import { bootService } from '../support/app.js';
import { advance, failure } from '../support/async.js';
import { logged } from '../support/logs.js';
import { down, rejecting } from '../support/protect.js';

class Catalog {
  source = 'backup';

  @Fallback('fromBackup', { label: 'backup' })
  async byMethod(work: () => unknown, _id = 1): Promise<unknown> {
    return work();
  }

  fromBackup(error: Error, _work: unknown, id: number) {
    return [this.source, error.message, id];
  }

  @Fallback({ value: undefined }, { handleIf: (error) => error.message !== 'fatal' })
  async byValue(work: () => unknown): Promise<unknown> {
    return work();
  }

  @Fallback({ stale: '1m', key: (_work, id) => id, maxEntries: 2 })
  @Fallback((error) => Promise.reject(new Error(`after ${error.message}`)))
  async cached(work: () => unknown, _id?: unknown): Promise<unknown> {
    return work();
  }
}

describe('@Fallback', () => {
  it('calls a method on the instance with the error and arguments, and says so', async () => {
    const { service, events } = await bootService(Catalog);
    expect(await service.byMethod(down, 7)).toEqual(['backup', 'down', 7]);
    expect(events).toMatchObject([
      { type: 'fallback', policy: 'Catalog.byMethod', label: 'backup' },
    ]);
  });

  it('answers for a shed call, and for a bug, which it logs', async () => {
    const { service } = await bootService(Catalog);
    expect(await service.byMethod(rejecting(new CircuitOpenError('x', 1)))).toContain('backup');
    expect(await service.byMethod(rejecting(new TypeError('x is undefined')))).toContain('backup');
    expect(logged(/^error: .*bug.*x is undefined/)).toHaveLength(1);
  });

  it('lets handleIf decide, except for cancellations and idempotency errors', async () => {
    const catalog = new Catalog();
    expect(await catalog.byValue(rejecting(new NotFoundException()))).toBeUndefined();
    for (const error of [
      new Error('fatal'),
      abortError('stop'),
      new IdempotencyError('STORE_UNAVAILABLE', 'x'),
    ]) {
      expect(await failure(catalog.byValue(rejecting(error)))).toBe(error);
    }
  });

  it('leaves permanentErrors alone, and warns once of a class that is not listed', async () => {
    class Declined extends Error {}
    class Forgotten extends Error {}
    const { service } = await bootService(Catalog, { permanentErrors: [Declined] });
    expect(await failure(service.byMethod(rejecting(new Declined())))).toBeInstanceOf(Declined);
    await service.byMethod(rejecting(new Forgotten()));
    await service.byMethod(rejecting(new Forgotten()));
    expect(logged(/permanentErrors/)).toEqual([expect.stringContaining('Forgotten')]);
  });

  it("follows the module's classify", async () => {
    const classify = (error: any) => (error.message === 'sold out' ? 'permanent' : undefined);
    const { service } = await bootService(Catalog, { classify });
    expect((await failure(service.byMethod(rejecting(new Error('sold out'))))).message).toBe(
      'sold out',
    );
    expect(await service.byMethod(down)).toContain('backup');
  });
});

describe('a stale fallback', () => {
  it('serves the last good result for the key, until it is too old', async () => {
    jest.useFakeTimers();
    const catalog = new Catalog();
    await catalog.cached(() => 'old', 'a');
    await catalog.cached(() => 'new', 'a');
    await advance(60_000);
    expect(await catalog.cached(down, 'a')).toBe('new');
    expect((await failure(catalog.cached(down, 'b'))).message).toBe('after down');
    await advance(1);
    expect((await failure(catalog.cached(down, 'a'))).message).toBe('after down');
  });

  it('tells object keys apart, keeps nothing without a key, and is bounded', async () => {
    const catalog = new Catalog();
    for (const key of [{ id: 1 }, { id: 2 }, { id: 3 }, undefined])
      await catalog.cached(() => key?.id ?? 0, key);
    const served = [{ id: 1 }, { id: 2 }, { id: 3 }, undefined].map((key) =>
      catalog.cached(down, key).catch(() => 'none'),
    );
    expect(await Promise.all(served)).toEqual(['none', 2, 3, 'none']);
  });

  it.each([401, 403, 407])("does not answer for a dependency's %d", async (status) => {
    const catalog = new Catalog();
    await catalog.cached(() => 'secret', 'a');
    const error = await failure(
      catalog.cached(rejecting({ response: { status }, message: 'denied' }), 'a'),
    );
    expect(error.message).toBe('after denied');
  });

  it.each([403, 404])('does not bring back what a %d took away', async (status) => {
    const catalog = new Catalog();
    for (const id of ['a', 'b']) await catalog.cached(() => 'kept', id);
    await failure(catalog.cached(rejecting({ response: { status } }), 'a'));
    expect((await failure(catalog.cached(down, 'a'))).message).toBe('after down');
    expect(await catalog.cached(down, 'b')).toBe('kept');
  });

  it('does not keep a result that was built on a fallback', async () => {
    const catalog = new Catalog();
    await catalog.cached(() => 'whole', 'a');
    await catalog.cached(() => catalog.byMethod(down), 'a');
    expect(await catalog.cached(down, 'a')).toBe('whole');
  });
});
