import type { CanActivate, ModuleMetadata, Type } from '@nestjs/common';
import * as v from 'valibot';
import { flag, options, parsed } from '../support/options.js';
import { isObject } from '../util/objects.js';

type Guard = Type<CanActivate> | CanActivate;
type RouteDecorator = ClassDecorator & MethodDecorator;

export interface ResilienceDashboardOptions {
  /** Who may see the page and use its actions: what `@UseGuards` takes, or a list. Required. */
  guard: Guard | readonly Guard[];
  /** Where the page is served, below any global prefix. Default: `'resilience'`. */
  path?: string;
  /** Whether operators may trip and reset breakers, and apply and undo timeouts. Default: false. */
  actions?: boolean | string;
  /** The modules that export what a guard class injects. Default: none. */
  imports?: ModuleMetadata['imports'];
  /** Put on its controller and routes, such as `Public()` or `SkipThrottle()`. Default: none. */
  decorators?: readonly RouteDecorator[];
}

function isGuard(input: unknown): input is Guard {
  // A class may give its instances `canActivate` as a property, which cannot be seen from here.
  if (typeof input === 'function') return input.prototype !== undefined;
  return isObject(input) && typeof input.canActivate === 'function';
}

const guards = parsed(
  'a guard class or an object such as { canActivate: (context) => … }, or a list of them',
  (input) => {
    const list: unknown[] = [input].flat();
    return list.length > 0 && list.every(isGuard) ? list : undefined;
  },
);

const path = parsed(`a fixed path, such as 'admin/resilience'`, (input) => {
  if (typeof input !== 'string') return undefined;
  const segments = input.trim().split('/').filter(Boolean);
  const isPlain = (segment: string): boolean => /^(?!\.+$)[\w.~-]+$/.test(segment);
  return segments.every(isPlain) ? segments.join('/') : undefined;
});

const modules = parsed('a list of modules', (input) =>
  Array.isArray(input) ? (input as ModuleMetadata['imports']) : undefined,
);

const decorators = parsed('a list of decorators, such as [Public()]', (input) =>
  Array.isArray(input) && input.every((item) => typeof item === 'function')
    ? (input as RouteDecorator[])
    : undefined,
);

export const dashboardSchema = options({
  guard: guards,
  path: v.optional(path, 'resilience'),
  actions: v.optional(flag, false),
  imports: v.optional(modules, []),
  decorators: v.optional(decorators, []),
});

export type DashboardSettings = v.InferOutput<typeof dashboardSchema>;
