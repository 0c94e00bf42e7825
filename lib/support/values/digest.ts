import { createHash } from 'node:crypto';

export function digest(data: string | NodeJS.ArrayBufferView): string {
  return createHash('sha256').update(data).digest('hex');
}
