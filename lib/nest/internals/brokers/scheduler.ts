import type { Consumers } from '../../../consumers/consumers.js';

/** The `SchedulerRegistry` of @nestjs/schedule. */
interface Scheduler {
  getCronJobs(): Map<string, { stop(): unknown }>;
  getIntervals(): string[];
  getInterval(name: string): NodeJS.Timeout;
  getTimeouts(): string[];
  getTimeout(name: string): NodeJS.Timeout;
}

export function isScheduler(prototype: object): boolean {
  return ['getCronJobs', 'getIntervals', 'getTimeouts'].every((member) => member in prototype);
}

/** Nest stops its jobs only after we have waited. Their names stay, for hooks that delete them. */
export function adoptScheduler(scheduler: Scheduler, consumers: Consumers): void {
  consumers.add(() => {
    for (const job of scheduler.getCronJobs().values()) void job.stop();
    for (const name of scheduler.getIntervals()) clearInterval(scheduler.getInterval(name));
    for (const name of scheduler.getTimeouts()) clearTimeout(scheduler.getTimeout(name));
  });
}
