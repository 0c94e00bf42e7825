import type { ModulesContainer } from '@nestjs/core';
import { ResilienceConfigError } from '../../classify/errors.js';
import type { ResilienceModuleOptions } from '../../pipeline/module-options.js';
import { isPlainObject } from '../../util/objects.js';

export const FEATURE_PRESETS = Symbol.for('nestjs-ballast.feature-presets');

type Presets = NonNullable<ResilienceModuleOptions['presets']>;

/** The options, with the presets of every `forFeature`. They are values, so they are there before any provider. */
export function withFeaturePresets(
  options: ResilienceModuleOptions,
  modules: ModulesContainer,
): ResilienceModuleOptions {
  const features = [...modules.values()].flatMap<Presets>(
    ({ providers }) => (providers.get(FEATURE_PRESETS)?.instance as Presets | undefined) ?? [],
  );
  if (features.length === 0 || !isPlainObject(options.presets ?? {})) return options;
  const presets = new Map(Object.entries(options.presets ?? {}));
  for (const [name, preset] of features.flatMap((it) => Object.entries(it))) {
    if ((presets.get(name) ?? preset) !== preset) {
      const problem = `the preset "${name}" is defined twice. Rename one or, to change a module's preset, use \`overrides\`.`;
      throw new ResilienceConfigError('ResilienceModule.forFeature', problem);
    }
    presets.set(name, preset);
  }
  return { ...options, presets: Object.fromEntries(presets) };
}
