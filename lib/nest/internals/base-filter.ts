import type { ArgumentsHost } from '@nestjs/common';
import { BaseExceptionFilter } from '@nestjs/core';
import { unwrapped } from '../../classify/classify.js';

const ADAPTED = Symbol.for('nestjs-ballast.base-filter');

/**
 * axios and most SDKs wrap what their `fetch` throws, and Nest answers an unknown error with 500.
 * Its base filter comes after every filter of the user's, and is made to see our error instead.
 */
export function unwrapInBaseFilter(): void {
  const prototype = BaseExceptionFilter.prototype as BaseExceptionFilter<unknown>;
  if (ADAPTED in prototype) return;
  const handle = Reflect.get(prototype, 'catch');
  Object.assign(prototype, {
    [ADAPTED]: true,
    catch(this: BaseExceptionFilter, exception: unknown, host: ArgumentsHost): void {
      handle.call(this, unwrapped(exception), host);
    },
  });
}
