import { ResilienceConfigError } from '../../classify/errors.js';
import type { Options } from '../../contract/definition.js';
import type { Declared } from '../../pipeline/resolve-stages.js';
import { isObject } from '../../util/objects.js';

interface Origin {
  readonly serial: number;
  /** Whether it was written in place, as far as can be told, and not kept in a constant. */
  readonly isInline: boolean;
}

/** Its label, or else what it answers with. */
function nameOf({ label, source }: Options): string {
  if (label !== 'fallback' || !isObject(source)) return String(label);
  return typeof source.method === 'string' ? source.method : (Object.keys(source)[0] ?? label);
}

/**
 * Keeps the decorators of one kind in the order in which they were written. Stacked ones are made
 * top first and applied bottom first. Those in `applyDecorators` are made and applied in one order.
 */
export class WrittenOrder {
  private made = 0;
  private applied = 0;
  private readonly latest = new WeakMap<
    Declared,
    Origin & { appliedBefore: number; index: number }
  >();

  constructor(private readonly key: string) {}

  /** Call it when a decorator is made, and the result when that is applied. The list is bottom first. */
  note(): (declared: Declared, entry: Options, where: string) => void {
    const serial = this.made++;
    const madeAfter = this.applied;
    return (declared, entry, where) => {
      const list = (declared.stages[this.key] ??= []);
      const previous = this.latest.get(declared);
      const appliedBefore = previous?.appliedBefore ?? this.applied;
      const isInline = madeAfter === appliedBefore;
      // One that was made after the previous was applied comes from a wrapper, and is stacked.
      const isBundled = previous?.serial === serial - 1 && madeAfter < this.applied;
      if (isBundled && !previous.isInline && !isInline) {
        throw new ResilienceConfigError(
          where,
          'it is kept in a constant with another, so their order cannot be told. Keep a function ' +
            'that makes them, as in const Spares = () => applyDecorators(…).',
        );
      }
      const index = isBundled && previous.isInline ? previous.index : list.length;
      list.splice(index, 0, entry);
      this.applied++;
      this.latest.set(declared, { serial, isInline, appliedBefore, index });
      if (previous && (previous.serial < serial || !isInline || declared.assumedOrder)) {
        const labels = list.map(nameOf).reverse();
        declared.assumedOrder = `tries its fallbacks in this order: ${labels.join(', ')}`;
      }
    };
  }
}
