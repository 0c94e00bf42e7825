import { now } from '../core/clock.js';
import type { ResilienceEvent } from '../pipeline/definitions.js';
import { describeEvidence } from '../policies/circuit-breaker/circuit-open.error.js';
import type { Moment } from './view.js';

const KEPT_FOR_EACH = 6;
const MAX_NAMES = 1000;

function textOf(event: ResilienceEvent): string | undefined {
  const breaker = `The breaker${event.partition === undefined ? '' : ` for “${event.partition}”`}`;
  if (event.type === 'circuit-open') {
    if (event.reason === 'probe-failed') return undefined;
    return event.reason === 'manual'
      ? `${breaker} was tripped by hand`
      : `${breaker} opened${describeEvidence(event)}`;
  }
  if (event.type === 'circuit-closed') return `${breaker} closed`;
  if (event.type === 'configuration-changed')
    return `${event.policy} was changed to ${event.stages}`;
  if (event.type === 'configuration-restored')
    return `The change of ${event.policy} was ${event.reason === 'undone' ? 'undone' : 'over'}`;
  return event.type === 'rate-limit-paused'
    ? `The quota was paused for ${event.pauseMs} ms`
    : undefined;
}

/** The last few changes of each policy and target. */
export class Timeline {
  private readonly byName = new Map<string, { at: number; text: string }[]>();

  note(event: ResilienceEvent): void {
    const text = textOf(event);
    const earlier = this.byName.get(event.policy);
    if (text === undefined || (!earlier && this.byName.size >= MAX_NAMES)) return;
    this.byName.set(event.policy, [...(earlier ?? []), { at: now(), text }].slice(-KEPT_FOR_EACH));
  }

  /** Newest first. */
  of(names: readonly string[]): Moment[] {
    return [...new Set(names)]
      .flatMap((name) => this.byName.get(name) ?? [])
      .reverse()
      .sort((a, b) => b.at - a.at)
      .slice(0, KEPT_FOR_EACH)
      .map(({ at, text }) => ({ agoMs: now() - at, text }));
  }
}
