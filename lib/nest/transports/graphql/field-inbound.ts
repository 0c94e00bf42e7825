import type { ExecutionContext, Type } from '@nestjs/common';
import { ResilienceConfigError } from '../../../classify/errors.js';
import type { Client } from '../../../context/client.js';
import type { Inbound } from '../../../context/inbound.js';
import type { ApplicationServices } from '../../../context/services.js';
import { parseKeyHeader } from '../../../support/key-header.js';
import { digest } from '../../../support/values/digest.js';
import { canonical } from '../../../support/values/fingerprint.js';
import { type AnyFunction, isObject, isPlainObject } from '../../../util/objects.js';
import { ExecutionContextHost } from '../../internals/handlers.js';
import { DegradedLabels } from '../degraded-labels.js';

interface Path {
  readonly prev?: Path;
  readonly key: string | number;
}

/** Part of graphql-js's `GraphQLResolveInfo`. */
interface FieldInfo {
  readonly fieldName: string;
  readonly parentType: { readonly name: string };
  readonly path: Path;
  readonly fieldNodes: unknown;
  readonly fragments: unknown;
  readonly variableValues: unknown;
}

/** A request, or what stands for one on a WebSocket. */
interface Carrier {
  readonly headers?: Record<string, unknown>;
  /** graphql-ws keeps the upgrade request here. */
  readonly extra?: { readonly request?: Carrier };
  readonly connectionParams?: unknown;
}

function keysOf(path: Path | undefined): Path['key'][] {
  return path ? [...keysOf(path.prev), path.key] : [];
}

/** An upload arrives as a promise of a stream, or as a `File`, and all of those look alike. */
function holdsUpload(value: unknown): boolean {
  if (Array.isArray(value) || isPlainObject(value)) return Object.values(value).some(holdsUpload);
  return isObject(value) && ('then' in value || 'promise' in value || 'arrayBuffer' in value);
}

/** One GraphQL field. What the client should know of it goes on the HTTP response. */
export class FieldInbound implements Inbound {
  private answered = false;
  private labels: DegradedLabels | undefined;

  constructor(
    /** `source, args, context, info`; a federation reference has no `args`. */
    private readonly args: readonly unknown[],
    private readonly http: Inbound | undefined,
  ) {}

  /** The context's `req`, as that is where guards put the user. */
  get request(): unknown {
    const context = this.args.at(-2);
    return (isObject(context) ? context.req : undefined) ?? this.http?.request ?? context;
  }

  get sharedContext(): unknown {
    return this.args.at(-2);
  }

  get target(): string {
    return `${this.info.parentType.name}.${this.info.fieldName}`;
  }

  get application(): ApplicationServices | undefined {
    return this.http?.application;
  }

  get client(): Client | undefined {
    return this.ownRequest?.client;
  }

  get degradations(): string[] {
    return this.ownRequest?.degradations ?? this.labels?.all ?? [];
  }

  private get info(): FieldInfo {
    return this.args.at(-1) as FieldInfo;
  }

  /** The HTTP request, unless all it did was open a socket that carries many operations. */
  private get ownRequest(): Inbound | undefined {
    return this.http?.header('upgrade')?.toLowerCase() === 'websocket' ? undefined : this.http;
  }

  isOf(request: Inbound): boolean {
    return this.http === request;
  }

  get parent(): unknown {
    return this.info.path.prev && this.args[0];
  }

  get selection(): unknown {
    const { fieldNodes, fragments, variableValues } = this.info;
    return [fieldNodes, fragments, variableValues];
  }

  header(name: string): string | undefined {
    if (name === 'idempotency-key') return this.fieldKey();
    return this.ownRequest ? this.ownRequest.header(name) : this.connectionHeader(name);
  }

  headerNames(): string[] {
    return this.ownRequest?.headerNames() ?? Object.keys(this.connectionHeaders ?? {});
  }

  payload(): unknown {
    const [source] = this.args;
    if (this.args.length < 4) return { reference: source };
    const args = this.args[1];
    if (holdsUpload(args)) {
      throw new ResilienceConfigError(
        this.target,
        'it takes an upload, so two requests cannot be compared. Give @Idempotent a `fingerprint`.',
      );
    }
    // Not the whole parent: the field's own work may have changed it by the time of a repeat.
    return { args, parent: this.info.path.prev && isObject(source) ? source.id : undefined };
  }

  executionContext(resolver: Type, handler: AnyFunction): ExecutionContext {
    const context = new ExecutionContextHost([...this.args], resolver, handler);
    context.setType('graphql');
    return context;
  }

  enter(isHandler: boolean): boolean {
    this.ownRequest?.enter(false);
    if (!isHandler || this.answered) return false;
    return (this.answered = true);
  }

  noteDegraded(label: string): void {
    if (this.ownRequest) this.ownRequest.noteDegraded(label);
    else (this.labels ??= new DegradedLabels()).add(label);
  }

  noteRetriesExhausted(): void {
    this.ownRequest?.noteRetriesExhausted?.();
  }

  noteRetryAfter(status: number, ms: number): void {
    this.ownRequest?.noteRetryAfter?.(status, ms);
  }

  /** One header serves every mutation of a document. Stored keys depend on this derivation. */
  private fieldKey(): string | undefined {
    const header = this.ownRequest?.header('idempotency-key');
    const key = header === undefined ? undefined : parseKeyHeader(header);
    // An invalid header is passed on, to be refused.
    return key === undefined ? header : digest(JSON.stringify([key, ...keysOf(this.info.path)]));
  }

  private get connectionHeaders(): Carrier['headers'] {
    const context = Object(this.args.at(-2)) as Carrier;
    const request = Object(this.request) as Carrier;
    return request.headers ?? (request.extra ?? context.extra)?.request?.headers;
  }

  /** Browsers cannot set a socket's headers, so they send credentials as its parameters. */
  private connectionHeader(name: string): string | undefined {
    const context = Object(this.args.at(-2)) as Carrier & { _connectionInit?: unknown };
    const request = Object(this.request) as Carrier;
    const header = this.connectionHeaders?.[name] ?? this.http?.header(name);
    const parameters =
      request.connectionParams ?? context.connectionParams ?? context._connectionInit;
    if (name === 'authorization' && parameters) return canonical([header, parameters]);
    return typeof header === 'string' ? header : undefined;
  }
}
