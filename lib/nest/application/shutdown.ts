// Real timers: a test that has faked the global ones must still be able to close its application.
import { setTimeout as delay } from 'node:timers/promises';
import { Logger } from '@nestjs/common';
import type { Consumers } from '../../consumers/consumers.js';
import type { ApplicationServices } from '../../context/services.js';
import type { AdmissionQueue } from '../../overload/admission-queue.js';
import { ignore } from '../../util/objects.js';
import type { HttpConnections } from './http-connections.js';
import { latestStopSignal } from './stop-signals.js';

export const SHUTDOWN = Symbol.for('nestjs-ballast.shutdown');
export const DEFAULT_GRACE_MS = 15_000;

/** How long a close that no signal asked for, such as a test's, waits for running calls. */
const BRIEF_MS = 1000;
/** Backoffs and queues get this much of the grace, so that what they start has time to finish. */
const WAITS_SHARE = 1 / 3;
const POLL_MS = 20;

/** Takes an application out of service: stop its consumers, drain, finish the work, end the waits. */
export class Shutdown {
  /** Without `drain` the server is left to Nest, as the application may have a delay of its own. */
  settings: { readonly drain?: number; readonly grace: number } = { grace: DEFAULT_GRACE_MS };
  connections: HttpConnections | undefined;
  /** The requests that have arrived under overload, and have not begun. */
  backlog: AdmissionQueue | undefined;
  begun = false;
  private readonly logger = new Logger('Resilience');
  private readonly signalBeforeBoot = latestStopSignal();
  private signalled = false;
  private gaveUp = false;

  constructor(
    private readonly services: ApplicationServices,
    private readonly consumers: Consumers,
  ) {}

  /** Runs before any provider is destroyed. */
  async begin(): Promise<void> {
    this.begun = true;
    this.consumers.stop();
    const signal = latestStopSignal();
    if (signal && signal !== this.signalBeforeBoot) {
      await this.onSignal(signal.name);
    } else if (!(await this.finishesWithin(0))) {
      this.services.endWaits();
      await this.finishBriefly();
    }
    this.backlog?.refuseAll();
  }

  /** Drains for `signal`, unless that has been done. */
  async onSignal(signal: string): Promise<void> {
    if (this.signalled) return;
    this.signalled = true;
    const { drain, grace } = this.settings;
    this.connections?.endKeepAlive();
    // Other signals come from a terminal or a process manager, with no load balancer to wait for.
    if (drain && signal === 'SIGTERM') {
      this.logger.log(`SIGTERM: no longer ready, and serving for another ${drain} ms`);
      await delay(drain);
    }
    if (drain !== undefined) this.connections?.stopAccepting();

    if (await this.finishesWithin(grace * WAITS_SHARE)) return;
    this.services.endWaits();
    if (await this.finishesWithin(grace * (1 - WAITS_SHARE))) return;
    this.gaveUp = true;
    this.logger.warn(`Work is still running after ${grace} ms of grace; shutting down without it`);
  }

  /** Runs last before Nest closes the server, which waits for every request without a limit. */
  beforeServerCloses(): void {
    this.services.endWaits();
    this.consumers.closing.fire();
    this.connections?.goAway();
    if (this.signalled && this.settings.drain !== undefined) this.connections?.cutRequests();
  }

  /** Gives running calls a moment, unless they have had theirs. */
  async finishBriefly(): Promise<void> {
    this.gaveUp ||= !(await this.finishesWithin(BRIEF_MS));
  }

  private async finishesWithin(ms: number): Promise<boolean> {
    const over = new AbortController();
    const { signal } = over;
    const finish = async (): Promise<boolean> => {
      await this.services.idle();
      while (this.backlog?.size || (this.signalled && this.connections?.busy)) {
        await delay(POLL_MS, undefined, { signal }).catch(ignore);
        if (signal.aborted) return false;
        await this.services.idle();
      }
      return true;
    };
    try {
      return await Promise.race([finish(), delay(ms, false, { signal })]);
    } finally {
      over.abort();
    }
  }
}
