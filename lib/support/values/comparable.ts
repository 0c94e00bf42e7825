import { isAbortSignal } from '../../core/index.js';
import { isObject, isPlainObject } from '../../util/objects.js';

/** A job of BullMQ. */
export interface Job {
  readonly id?: string;
  readonly data: unknown;
  readonly token?: unknown;
  readonly queueName?: string;
  readonly timestamp?: number;
  readonly attemptsStarted?: number;
  readonly opts?: { readonly jobId?: string };
}

export function isJob(value: unknown): value is Job {
  return isObject(value) && 'data' in value && typeof value.moveToFailed === 'function';
}

/** An ORM's manager, repository or transaction: the way to the data, and no part of it. */
export function isDatabaseHandle(value: object): boolean {
  if (isPlainObject(value) && !('$queryRaw' in value)) return false;
  const has = (method: string): boolean => typeof Reflect.get(value, method) === 'function';
  return (
    ['createQueryBuilder', 'getRepository', 'selectFrom', '$queryRaw'].some(has) ||
    (has('transaction') && (has('query') || has('execute'))) ||
    (has('commit') && has('rollback'))
  );
}

function comparable(argument: unknown, index: number, args: readonly unknown[]): unknown {
  // BullMQ passes the token of its lock after the job.
  if (index === 1 && isJob(args[0]) && argument === args[0].token) return undefined;
  if (typeof argument === 'function' && isDatabaseHandle(argument)) return undefined;
  if (!isObject(argument)) return argument;
  if (isAbortSignal(argument)) return undefined;
  const has = (method: string): boolean => typeof argument[method] === 'function';
  if (isJob(argument)) return argument.data;
  // A Mongoose document is an emitter too, but it is data.
  if (has('toJSON') && !has('getMap')) return argument;
  const isTransportContext =
    has('getArgByIndex') || (has('getMap') && has('toHttp2Headers')) || (has('on') && has('emit'));
  return isTransportContext || isDatabaseHandle(argument) ? undefined : argument;
}

/** A call's arguments, less what differs between deliveries or attempts of one request. */
export function comparableArguments(args: readonly unknown[]): unknown[] {
  const content = args.map(comparable);
  while (content.length > 0 && content.at(-1) === undefined) content.pop();
  return content;
}
