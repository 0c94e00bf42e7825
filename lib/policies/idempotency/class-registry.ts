import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import * as nest from '@nestjs/common';
import { isHttpException } from '../../classify/http-errors.js';
import { hidesState, isNative } from '../../support/values/hidden-state.js';
import { guarded } from '../../util/objects.js';
import type { ResultClass } from './idempotency.options.js';

const MAX_LEARNT_CLASSES = 1000;

const WELL_KNOWN: ResultClass[] = [
  ...[Error, TypeError, RangeError, SyntaxError, ReferenceError],
  ...(Object.values(nest) as unknown[]).filter(
    (value): value is ResultClass =>
      typeof value === 'function' && isHttpException(value.prototype),
  ),
];

/** Prisma's bundler has renamed its `Decimal`, so that nobody would know what to put in `types`. */
function prismaDecimalNamed(name: string): ResultClass | undefined {
  if (!/^_?Decimal\d+$/.test(name)) return undefined;
  const load = (from: string): ResultClass | undefined =>
    guarded(
      () =>
        (createRequire(resolve(from))('@prisma/client/runtime/client') as { Decimal: ResultClass })
          .Decimal,
    );
  const type = load(process.argv[1] ?? 'package.json') ?? load('package.json');
  return type?.name === name ? type : undefined;
}

/** The classes that one method's results can be restored to, by name. */
export class ClassRegistry {
  private readonly classes = new Map<string, ResultClass>();
  private learnt = 0;

  /** `onLearnt` hears of a class that only this process will be able to restore. */
  constructor(
    declared: readonly ResultClass[],
    private readonly onLearnt: (name: string) => void,
  ) {
    for (const type of [...WELL_KNOWN, ...declared]) this.classes.set(type.name, type);
  }

  find(name: string): ResultClass | undefined {
    return this.classes.get(name) ?? prismaDecimalNamed(name);
  }

  /** The name to store. Throws if that name could not lead back to this class. */
  nameOf(type: ResultClass): string {
    const { name } = type;
    const known = this.classes.get(name);
    // Under Jest, the errors that Node makes come from another realm.
    const isKnown = known === type || (known && WELL_KNOWN.includes(known) && isNative(type));
    if (known && !isKnown) throw new Error(`two different classes are named ${name}`);
    if (hidesState(type)) throw new Error(`${name} has private state that cannot be stored`);
    if (isKnown) return name;
    if (!name || this.learnt >= MAX_LEARNT_CLASSES) throw new Error('a class has no usable name');
    this.classes.set(name, type);
    this.learnt++;
    if (!prismaDecimalNamed(name)) this.onLearnt(name);
    return name;
  }
}
