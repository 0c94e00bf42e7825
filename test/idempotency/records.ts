import { ClassRegistry } from '../../lib/policies/idempotency/class-registry.js';
import { readRecord, type Result, writeRecord } from '../../lib/policies/idempotency/record.js';

export const registryOf = (...types) => new ClassRegistry(types, () => undefined);
export const write = (content: unknown, registry = registryOf(), maxBytes = 1e6) =>
  writeRecord({ kind: 'value', content }, registry, maxBytes, () => undefined);
export const read = (record: string, registry = registryOf()): any =>
  (readRecord(record, registry) as Result).content;
