import { ResilienceConfigError } from '../../classify/errors.js';
import type { Options, PolicyDefinition } from '../../contract/definition.js';
import { BUILT_IN } from '../../pipeline/definitions.js';
import { checkStage } from '../../pipeline/stages.js';
import { parse } from '../../support/options.js';
import { createDecorator, type ResilienceDecorator } from './create-decorator.js';

export function refuseRepeat(earlier: unknown, where: string, what = 'it', advice = ''): void {
  if (earlier !== undefined)
    throw new ResilienceConfigError(where, `${what} is given twice.${advice}`);
}

/** Decorators of one kind add up to one policy, unless it is stackable and they give different names. */
export function applyPolicy(definition: PolicyDefinition, input: unknown): ResilienceDecorator {
  const { key, decorator, schema, stackable, decoratorOnly } = definition;
  return createDecorator(decorator, (declared, where) => {
    if (!BUILT_IN.includes(definition)) (declared.definitions ??= []).push(definition);
    if (decoratorOnly) parse(schema, input ?? {}, where);
    const given = decoratorOnly ? ((input ?? {}) as Options) : checkStage(definition, input, where);
    const list = (declared.stages[key] ??= []);
    const [first, second] = list;
    const isAnother =
      stackable && given.name && list.every(({ name }) => name && name !== given.name);
    if (!first || isAnother) {
      list.push(given);
      return;
    }
    const advice = stackable ? ' To have several, give each a `name` of its own.' : '';
    refuseRepeat(decoratorOnly ? first : second, where, 'it', advice);
    for (const option of Object.keys(given))
      refuseRepeat(first[option], where, `option "${option}"`, advice);
    list[0] = { ...first, ...given };
  });
}

/** Makes the decorator of a kind of policy that `definePolicy` has defined. */
// eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters -- names the options' type
export function policyDecorator<Input = unknown>(
  definition: PolicyDefinition,
): (options?: Input) => ResilienceDecorator {
  return (input) => applyPolicy(definition, input);
}
