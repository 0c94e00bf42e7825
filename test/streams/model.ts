import { jest } from '@jest/globals';
import { applyDecorators, Injectable } from '@nestjs/common';
import type { ResilienceModuleOptions } from 'nestjs-ballast';
import { bootService } from '../support/app.js';

export const broken = () => Object.assign(new Error('broke off'), { code: 'ECONNRESET' });

export async function all<T>(items: AsyncIterable<T>) {
  const seen: T[] = [];
  for await (const item of items) seen.push(item);
  return seen;
}

export async function* itemsOf(...items: unknown[]) {
  for (const item of items) {
    if (item instanceof Error) throw item;
    yield typeof item === 'function' ? await item() : item;
  }
}

/** A provider on fake time, whose generator passes on what `produce` makes. */
export async function model(decorators: any[], options?: ResilienceModuleOptions) {
  const seen = { runs: 0, ends: 0 };
  @Injectable()
  class Model {
    @applyDecorators(...decorators)
    async *answer(produce: (run: number) => AsyncIterable<unknown>) {
      try {
        return yield* produce(++seen.runs);
      } finally {
        seen.ends++;
      }
    }

    async *second() {
      yield* itemsOf('x', 'y');
    }
  }
  const booted = await bootService(Model, options);
  jest.useFakeTimers();
  return {
    ...booted,
    seen,
    answer: (produce: (run: number) => AsyncIterable<unknown>) => booted.service.answer(produce),
    calls: () => booted.resilience.snapshot().methods[0]!.calls,
  };
}
