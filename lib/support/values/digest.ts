import { hash } from 'node:crypto';

export function digest(data: string | NodeJS.ArrayBufferView): string {
  return hash('sha256', data);
}
