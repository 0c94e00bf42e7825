import type { Policy, PolicyEvent, Services } from '../core/index.js';
import { type EventLine, eventLines } from '../support/logging/event-lines.js';
import type { Schema } from '../support/options.js';
import type { Identity, Partitions, SharingSettings, State } from '../support/partitions.js';
import type { UserValue } from '../util/objects.js';
import type { Method } from './method.js';

export type Options = Readonly<Record<string, unknown>>;

/** Where a policy is about to be put. */
export interface Placement {
  /** Absent for a fetch client, and for the functions that a preset executes. */
  readonly method: Method | undefined;
  /** The settings of the other policies there, by their keys. */
  readonly siblings: Readonly<Record<string, Options | undefined>>;
  /** Whether the method's own decorator asks for it, rather than its class or preset. */
  readonly isOwn: boolean;
}

/** What a policy is made from, beside its settings. */
export interface BuildContext<States = unknown> {
  /** `Class.method`, or the name of a preset or client. */
  readonly label: string;
  /** The name that it was given, or else its preset's or `label`. */
  readonly name: string;
  /** Names the decorator and its place, for a `ResilienceConfigError`. */
  readonly where: string;
  readonly method: Method | undefined;
  readonly services: Services;
  /** The settings as they were written, without defaults. */
  readonly options: Options;
  /** The options of `ResilienceModule`. */
  readonly moduleOptions: Options;
  /** The state under this policy's name, if its definition has `state`. */
  readonly states: States;
  /** Whether another policy of this kind comes further in. */
  readonly isStacked: boolean;
  /** Makes a value once for this place, and keeps it through updates. */
  readonly keep: <T>(create: () => T) => T;
  /** The same, once for the whole application. */
  readonly share: <T>(create: () => T) => T;
}

/** A policy, and what the snapshot shows of it if that is not its name and settings. */
export interface Link {
  readonly policy: Policy;
  readonly name?: string;
  readonly settings?: Options;
}

export type Readings = Readonly<Record<string, string | number | boolean>>;

/** How a policy's state shows in the snapshot, the health check, metrics and the dashboard. */
export interface Inspection<T> {
  /** Its field in the snapshot and the health check, such as `bulkheads`. */
  readonly section: string;
  read(state: T): Readings;
  /** The gauges `resilience.<metric>.<field>`. Numbers are added up, and `values` are counted. */
  readonly metric: string;
  readonly gauges: Readonly<
    Record<string, { readonly description: string; readonly values?: readonly string[] }>
  >;
  /** The fields that the health check shows. Of partitions, it only counts those in `trouble`. */
  readonly health: readonly string[];
  readonly trouble?: { readonly name: string; status(state: T): 'degraded' | 'down' | undefined };
  /** Its row on the dashboard, if it has a `text`. `load` runs from 0 to 1, and the most loaded partitions are shown. */
  summarise?(state: T): { readonly text: string; readonly load: number };
}

/** How the dashboard shows a link. */
export interface Caption {
  readonly label: string;
  /** Text in which `{option}` stands for a setting, and `{option:ms}` for a duration. */
  readonly value?: string;
  /** The option for the longest wait, which a total timeout must leave room for. */
  readonly wait?: { readonly what: string; readonly option: string };
}

/** The user whose data is to be erased. */
export interface Subject {
  /** As the `scope` function gives it, with a number as text. */
  readonly scope: unknown;
  readonly tenant: string | undefined;
}

/** What `erase` has done. */
export interface Erased {
  /** Idempotency records that were replaced by a marker. */
  readonly records: number;
  /** Stale results that this instance has dropped. */
  readonly staleCopies: number;
  /** Keys that were in use, and so were left. Erase again when they have ended. */
  readonly running: number;
}

/** All that the library needs to know of one kind of policy. */
export interface PolicyDefinition<
  Settings = UserValue,
  T = UserValue,
  Event extends PolicyEvent = UserValue,
> {
  /** Its stage in a preset or `defaults`. */
  readonly key: string;
  /** What the snapshot calls its link. Default: `key`. */
  readonly kind?: string;
  /** The decorator's name, for errors. */
  readonly decorator: string;
  /** The `kind` of the link that it goes inside. Default: it is innermost. */
  readonly inside?: string;
  /** Must accept options that are incomplete, since they come in layers. */
  readonly schema: Schema<Settings>;
  /** The option that a bare number or duration stands for. Default: none. */
  readonly shorthand?: string;
  /** Whether a method may have several, each with its own name. Default: false. */
  readonly stackable?: boolean;
  /** Whether it is no stage, and gets its decorator's options as they are. Default: false. */
  readonly decoratorOnly?: boolean;
  /** Whether boot warns of a method that has it and no timeout. Default: false. */
  readonly needsTimeout?: boolean;
  /** False if it gives the method no signal, deadline or attempt to read. Default: true. */
  readonly needsContext?: boolean;
  /** What is wrong with the merged settings, if anything. */
  validate?(settings: Settings): string | undefined;
  /** What speaks against this place. It fails boot, or leaves out the stage of a class or preset. */
  check?(settings: Settings, placement: Placement): string | undefined;
  /** State that methods share by name, that may have partitions, and that outlives updates. */
  readonly state?: {
    create(settings: Settings, identity: Identity, moduleOptions: Options): T;
    /** The options that describe the state. Default: all but those in `except`. */
    readonly only?: readonly string[];
    /** Options that each method may give for itself, and else takes with the name. Default: none. */
    readonly except?: readonly string[];
  };
  /** Gives nothing if these settings call for no link. It runs again when they change. */
  create(settings: Settings, context: BuildContext<StatesOf<Settings, T>>): Link | undefined;
  /** Removes what it keeps of one user. `shared` is the value that `share` has made, if any. */
  erase?(
    subject: Subject,
    context: { readonly moduleOptions: Options; readonly shared: unknown },
  ): Partial<Erased> | Promise<Partial<Erased>>;
  /** The log line for each type of event that has one. Default: none. */
  readonly events?: { readonly [E in Event as E['type']]?: EventLine<E> };
  /** Default: its state is not shown. */
  readonly inspect?: Inspection<T>;
  /** Default: the decorator's name. */
  readonly caption?: Caption;
}

export type StatesOf<Settings, T> = Partitions<Settings & SharingSettings, T & State<Settings>>;

/** Defines a kind of policy. `policyDecorator` makes its decorator. */
export function definePolicy<Settings, T = unknown, Event extends PolicyEvent = never>(
  definition: PolicyDefinition<Settings, T, Event>,
): PolicyDefinition<Settings, T, Event> {
  for (const [type, line] of Object.entries(definition.events ?? {})) {
    eventLines.set(type, line as EventLine<never>);
  }
  return definition;
}
