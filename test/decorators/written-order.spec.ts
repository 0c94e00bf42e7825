import { expect, it } from '@jest/globals';
import { applyDecorators } from '@nestjs/common';
import { Fallback } from 'nestjs-ballast';
import { bootService } from '../support/app.js';
import { afterTest } from '../support/cleanup.js';
import { logged } from '../support/logs.js';
import { down } from '../support/protect.js';

const spare = (label: string) => Fallback({ value: label }, { label });

it.each([0, 3, 10])('is kept with a stack trace limit of %d', async (limit) => {
  const usual = Error.stackTraceLimit;
  afterTest(() => (Error.stackTraceLimit = usual));
  Error.stackTraceLimit = limit;
  class Service {
    @applyDecorators(spare('a'), spare('b'))
    async bundled() {
      return down();
    }

    @spare('a')
    @spare('b')
    async stacked() {
      return down();
    }
  }
  const { service } = await bootService(Service);
  expect([await service.bundled(), await service.stacked()]).toEqual(['a', 'a']);
  expect(logged(/in this order/)).toEqual([
    'log: Service.bundled tries its fallbacks in this order: a, b',
  ]);
});

it('of constants is refused where it could be either', () => {
  const [a, b] = [spare('a'), spare('b')];
  const define = () => {
    class Service {
      @a
      @b
      async first() {}

      @b
      @a
      async second() {}
    }
    return Service;
  };
  expect(define).toThrow(/Service\.second: it is kept in a constant with another/);
});

it('of decorators that make their fallback when they are applied is top to bottom', async () => {
  const lazy = (label: string) => (target, key, descriptor) =>
    spare(label)(target, key, descriptor);
  class Service {
    @lazy('a')
    @lazy('b')
    @lazy('c')
    @spare('d')
    async run() {
      return down();
    }
  }
  expect(await new Service().run()).toBe('a');
});
