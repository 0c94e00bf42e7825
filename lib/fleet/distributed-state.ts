import { isObject } from '../util/objects.js';

// Instances send and receive only durations. Every point in time is on the store's own clock.

export type OpenReason = 'failures' | 'slow-calls' | 'probe-failed' | 'manual';

export interface Tally {
  calls: number;
  failed: number;
  slow: number;
}

/** Which breaker, bulkhead or limit. */
export interface Subject {
  readonly policy: string;
  readonly partition?: string;
}

export function subjectOf({ policy, partition }: Subject): Subject {
  return partition === undefined ? { policy } : { policy, partition };
}

/** Things that may live on different servers. All breakers live together. */
export type Place =
  | { readonly kind: 'breakers' | 'changes' }
  | { readonly kind: 'quota' | 'slots'; readonly subject: Subject };

export interface BreakerRules {
  readonly minimumCalls: number;
  readonly failureRate: number;
  readonly slowRate?: number;
  readonly windowMs: number;
  readonly cooldown: { readonly delay: number; readonly factor: number; readonly maxDelay: number };
  readonly maxProbes: number;
}

export interface ProbeResult {
  readonly token: string;
  /** The opening that it was a probe of. */
  readonly epoch: number;
  readonly outcome: 'passed' | 'failed' | 'uncounted';
}

/** What one instance has to say of one breaker. Saying it twice changes nothing. */
export interface BreakerReport {
  readonly subject: Subject;
  readonly rules: BreakerRules;
  /** The instance's whole window, not what is new in it. Absent if it has had no calls. */
  readonly tally?: Tally;
  /** Set while the instance has opened on its own evidence. */
  readonly alone?: { readonly forMs: number; readonly failedProbes: number };
  /** `restore` is a trip that yields to any later order. */
  readonly order?: 'trip' | 'reset' | 'restore';
  readonly results: readonly ProbeResult[];
  /** The tokens of probes that wait for permission. */
  readonly claims: readonly string[];
  /** Asks for the circuit even if it is closed and has not changed. */
  readonly asks: boolean;
}

/** The fleet's state of one breaker. Half-open is open with no time left. */
export interface FleetCircuit {
  readonly subject: Subject;
  /** Grows with each transition, on the scale of `cursor`. It is 0 before the first. */
  readonly epoch: number;
  readonly state: 'closed' | 'open' | 'tripped';
  readonly reason?: OpenReason;
  /** Whether this instance made the transition. */
  readonly mine: boolean;
  readonly failedProbes: number;
  readonly openForMs: number;
  /** How long there is no use in this instance asking to probe. */
  readonly probeInMs: number;
}

export interface BreakerRequest {
  readonly instance: string;
  /** That of the latest reply. */
  readonly generation: number | undefined;
  /** Circuits that changed after this are wanted. */
  readonly cursor: number;
  /** The highest cursor so far. Tallies from before a transition do not count. */
  readonly seen: number;
  readonly reports: readonly BreakerReport[];
}

export interface BreakerReply {
  /** Changes when the store has lost its data, or the latest of it. */
  readonly generation: number;
  readonly cursor: number;
  readonly hasMore: boolean;
  readonly circuits: readonly FleetCircuit[];
  /** The claims that were granted. */
  readonly granted: readonly string[];
}

export interface TurnRequest {
  readonly token: string;
  readonly limit: number;
  readonly intervalMs: number;
  readonly maxWaitMs: number;
  readonly cost: number;
  /** The cost by which it is judged if others wait. */
  readonly bar: number;
  /** Whether it trades in the token's turn. That is one step, so that nobody else gets between. */
  readonly missed: boolean;
}

export interface TurnCorrection extends TurnRequest {
  readonly actual: number;
}

export interface Turn {
  readonly granted: boolean;
  readonly waitMs: number;
}

export interface SlotRequest {
  readonly holder: string;
  /** All that the holder has in use, so that a lost request or a lost store corrects itself. */
  readonly using: number;
  readonly wanted: number;
  /** Whether it joins the line for those that it does not get. */
  readonly waits: boolean;
  readonly limit: number;
  readonly leaseMs: number;
}

export interface SlotReply {
  readonly granted: number;
  /** How many holders are ahead of it, if it is in line. */
  readonly position: number | undefined;
}

/** A live change, as the fleet keeps it. */
export interface SharedChange {
  readonly id: string;
  /** Empty for one that was undone, which nothing can then replace. */
  readonly text: string;
  readonly ttlMs: number;
}

/** Where instances meet: a `RedisDistributedState`. Its methods are not for applications. */
export interface DistributedState {
  /** How long a call waits for it before going on under local limits. */
  readonly timeoutMs: number;
  /** @internal */
  syncBreakers(request: BreakerRequest): Promise<BreakerReply>;
  /** @internal */
  takeTurn(subject: Subject, request: TurnRequest): Promise<Turn>;
  /** @internal */
  returnTurn(subject: Subject, token: string): Promise<unknown>;
  /** @internal */
  correctTurn(subject: Subject, correction: TurnCorrection): Promise<unknown>;
  /** @internal */
  pauseTurns(subject: Subject, ms: number): Promise<unknown>;
  /** @internal */
  syncSlots(subject: Subject, request: SlotRequest): Promise<SlotReply>;
  /** @internal Stores these, and gives all that have not expired. */
  syncChanges(writes: readonly SharedChange[]): Promise<SharedChange[]>;
  /** @internal Resolves if that place can be written to. */
  ping(place: Place): Promise<unknown>;
}

/** How long the only instance that uses a breaker is open before the idle ones follow it. */
export const LONE_WITNESS_MS = 300;

export function isDistributedState(value: unknown): value is DistributedState {
  return isObject(value) && typeof value.syncBreakers === 'function';
}
