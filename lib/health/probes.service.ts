import { Inject, Injectable, type OnModuleInit } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { type Shutdown, SHUTDOWN } from '../nest/application/shutdown.js';
import { RUNTIME } from '../nest/application/tokens.js';
import type { Runtime } from '../pipeline/runtime.js';
import type { Check } from './check.js';
import { findChecks } from './find-checks.js';
import type { HealthSettings, ProbeTag } from './health.options.js';
import { type Health, policyHealth, worst } from './policy-health.js';

export const HEALTH_SETTINGS = Symbol('health settings');

const OVERALL = { up: 'ok', degraded: 'degraded', down: 'error' } as const;

type Entry = readonly [string, Health];

/** Terminus's format. */
export interface Report {
  readonly status: 'ok' | 'degraded' | 'error' | 'shutting_down';
  readonly info: Record<string, Health>;
  readonly error: Record<string, Health>;
  readonly details: Record<string, Health>;
}

function reportOf(entries: readonly Entry[]): Report {
  return {
    status: OVERALL[worst(entries.map(([, { status }]) => status))],
    info: Object.fromEntries(entries.filter(([, { status }]) => status !== 'down')),
    error: Object.fromEntries(entries.filter(([, { status }]) => status === 'down')),
    details: Object.fromEntries(entries),
  };
}

/** Answers the three probes. Why a check failed goes to the log, never into an answer. */
@Injectable()
export class ProbesService implements OnModuleInit {
  private checks: Check[] = [];

  constructor(
    @Inject(RUNTIME) private readonly runtime: Runtime,
    @Inject(SHUTDOWN) private readonly shutdown: Shutdown,
    @Inject(ModulesContainer) private readonly modules: ModulesContainer,
    @Inject(HEALTH_SETTINGS) settings: HealthSettings,
  ) {
    shutdown.settings = settings;
  }

  onModuleInit(): void {
    this.checks = findChecks(this.modules, this.runtime.services.log);
  }

  async report(tag: ProbeTag): Promise<Report> {
    if (tag !== 'ready') return reportOf(await this.run(tag));

    const entries = this.shutdown.begun ? [] : await this.run(tag);
    if (this.shutdown.begun) return { ...reportOf([]), status: 'shutting_down' };
    this.warnIfDeaf();
    return reportOf([...entries, ['resilience', policyHealth(this.runtime)]]);
  }

  private run(tag: ProbeTag): Promise<Entry[]> {
    const tagged = this.checks.filter(({ probe }) => probe.tags.includes(tag));
    return Promise.all(
      tagged.map(async (check): Promise<Entry> => {
        const { name, critical } = check.probe;
        const failed = critical || tag !== 'ready' ? 'down' : 'degraded';
        return [name, { status: (await check.passes()) ? 'up' : failed }];
      }),
    );
  }

  /** At boot it is too early to tell: a handler may be added after `listen`. */
  private warnIfDeaf(): void {
    if (!this.shutdown.settings.drain || process.listenerCount('SIGTERM') > 0) return;
    this.runtime.services.log.warnOnce(
      '`drain` is set, but SIGTERM would end the process at once. Call app.enableShutdownHooks().',
    );
  }
}
