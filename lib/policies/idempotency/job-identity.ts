import type { Call } from '../../contract/index.js';
import { isJob, type Job } from '../../support/values/comparable.js';
import { digest } from '../../support/values/digest.js';

/** The jobs that have been through each namespace, in a delivery that is not over. */
const seen = new WeakMap<Job, Set<string>>();

/** What `@Idempotent` has to know of the BullMQ job that a call is given. */
export class JobIdentity {
  /** The same in every delivery, and different for a job that reuses the id. It is stored. */
  readonly mark: string;
  /** Whether its data may have changed since the key was first claimed, as by `job.updateData()`. */
  readonly hasRunBefore: boolean;
  private wasIdRead = false;

  private constructor(
    private readonly job: Job,
    namespace: string,
  ) {
    this.mark = digest(JSON.stringify([job.queueName, job.id, job.timestamp])).slice(0, 16);
    const namespaces = seen.get(job) ?? new Set();
    this.hasRunBefore = namespaces.has(namespace) || (job.attemptsStarted ?? 0) > 1;
    seen.set(job, namespaces.add(namespace));
  }

  static of({ args: [first] }: Call, namespace: string): JobIdentity | undefined {
    return isJob(first) ? new JobIdentity(first, namespace) : undefined;
  }

  /** The arguments for the user's `key`, which show whether it reads the job's id. */
  watched([, ...rest]: readonly unknown[]): unknown[] {
    const get = (job: Job, name: PropertyKey): unknown => {
      this.wasIdRead ||= name === 'id';
      return Reflect.get(job, name);
    };
    return [new Proxy(this.job, { get }), ...rest];
  }

  /** Whether the key is made of an id that BullMQ has counted out, and may count out again. */
  isCountedIn(key: string): boolean {
    const { id = '', opts } = this.job;
    return this.wasIdRead && !opts?.jobId && /^\d+$/.test(id) && key.split(/\D+/).includes(id);
  }
}
