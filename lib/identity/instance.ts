import type { Invocation } from '../core/call.js';
import type { ProviderInfo } from '../core/host.js';
import { isObject } from '../core/types.js';

export function providerOf({ site, target }: Invocation): ProviderInfo | undefined {
  return isObject(target) ? site.host.providerOf?.(target) : undefined;
}
