import { Logger } from '@nestjs/common';
import { now } from '../core/clock.js';

/** Each looks at the node that holds its key, so this many all but surely cover a small Cluster. */
const FIRST_CHECKS = 32;
const CHECK_EVERY_MS = 60_000;

/** Warns, once, of a server that drops keys when it is full. It rides on claims: no round trip. */
export class EvictionCheck {
  private checks = 0;
  private nextAt = 0;
  private warned = false;

  isDue(): boolean {
    if (this.warned || (this.checks >= FIRST_CHECKS && now() < this.nextAt)) return false;
    this.checks++;
    this.nextAt = now() + CHECK_EVERY_MS;
    return true;
  }

  /** `info` is the text of `INFO memory`; empty where the server does not allow that. */
  read(info: string): void {
    const policy = /^maxmemory_policy:(\S+)/m.exec(info)?.[1] ?? 'noeviction';
    if (this.warned || policy === 'noeviction') return;
    this.warned = true;
    new Logger('RedisIdempotencyStore').warn(
      `Redis has maxmemory-policy ${policy}. Once it reaches maxmemory it drops live claims and ` +
        'results, and their operations can run twice. Set maxmemory-policy to noeviction.',
    );
  }
}
