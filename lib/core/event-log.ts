import { Logger } from '@nestjs/common';
import { LRUCache } from 'lru-cache';
import { classify } from './classify.js';
import { backgroundTimer, now } from './clock.js';
import { messageOf } from './errors.js';
import type { ResilienceEvent, WithheldReason } from './events.js';
import { isObject } from './types.js';

const QUIET_MS = 30_000;
const MAX_TOPICS = 2_000;
/** A breaker may open, close and open again before its lines are held back. */
const FREE_STATE_LINES = 3;

const WITHHELD_ADVICE: Record<WithheldReason, string> = {
  budget: 'its retry budget is spent. To allow more, raise `budget`, or set it to false',
  'retried-below': 'an inner retry had already given up on it. To retry it too, set `retryIf`',
  'server-said-no': 'the server asked for no retry. To retry all the same, set `retryIf`',
};

interface Line {
  readonly level: 'log' | 'warn' | 'error';
  readonly text: string;
  readonly stack?: string;
}

interface Topic {
  quietUntil: number;
  written: number;
  heldBack: number;
  latest?: () => Line;
}

/** Text from outside is quoted, so that it cannot forge a log line. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 300 ? `${text.slice(0, 300)}…` : text);
}

/** Writes what an operator should know to Nest's logger, a few lines per topic in 30 s at most. */
export class EventLog {
  private readonly logger = new Logger('Resilience');
  // Sized rather than counted, so that the cache is not allocated up front.
  private readonly topics = new LRUCache<string, Topic>({
    maxSize: MAX_TOPICS,
    sizeCalculation: () => 1,
  });

  warnOnce(text: string, topic = text): void {
    if (this.topics.get(topic)) return;
    this.topics.set(topic, { quietUntil: Infinity, written: 1, heldBack: 0 });
    this.logger.warn(text);
  }

  /** For a fault in the user's own code, which the call survives. */
  fault(what: string, error: unknown): void {
    this.summarise(what, () => ({
      level: 'error',
      text: `${what}: ${quote(messageOf(error))}`,
      stack: stackFrames(error),
    }));
  }

  record(event: ResilienceEvent): void {
    const { policy } = event;
    switch (event.type) {
      case 'circuit-open':
        this.stateChange(event, 'warn', `opened (${event.reason})`);
        break;
      case 'circuit-closed':
        this.stateChange(event, 'log', 'closed');
        break;
      case 'retry-withheld':
        this.warnOnce(`${policy} did not retry a failure: ${WITHHELD_ADVICE[event.reason]}.`);
        break;
      case 'bulkhead-rejected':
        this.warn(event, () => `Bulkhead ${policy} is full and turns calls away`);
        break;
      case 'bulkhead-reclaimed':
        this.warn(event, () => `${event.method} ignores its signal; its slot was taken back`);
        break;
      case 'idempotency-store-failed':
        this.warn(event, () => `${policy}: the store failed: ${quote(messageOf(event.error))}`);
        break;
      case 'fallback':
        if (classify(event.error) === 'bug') {
          this.fault(`${policy} fell back on what looks like a bug`, event.error);
        } else {
          this.warn(event, () => `${policy} is degraded after ${quote(messageOf(event.error))}`);
        }
        break;
      default:
    }
  }

  private warn(event: ResilienceEvent, text: () => string): void {
    this.summarise(`${event.type} ${event.policy}`, () => ({ level: 'warn', text: text() }));
  }

  private stateChange(event: ResilienceEvent, level: Line['level'], change: string): void {
    const partition = event.partition === undefined ? '' : ` for ${quote(event.partition)}`;
    const line = (): Line => ({
      level,
      text: `Circuit breaker ${event.policy}${partition} ${change}`,
    });
    const topic = this.summarise(`state ${event.policy}`, line, FREE_STATE_LINES);
    // The last change is always written, or the log could end on "opened" for a closed breaker.
    if (topic.heldBack === 1) {
      backgroundTimer(topic.quietUntil - now(), () => {
        if (topic.latest) this.write(topic, topic.latest(), topic.heldBack - 1);
      });
    }
  }

  private summarise(name: string, line: () => Line, freeLines = 1): Topic {
    let topic = this.topics.get(name);
    if (!topic) this.topics.set(name, (topic = { quietUntil: 0, written: 0, heldBack: 0 }));
    const time = now();
    if (time >= topic.quietUntil) Object.assign(topic, { quietUntil: time + QUIET_MS, written: 0 });

    if (topic.written < freeLines) {
      this.write(topic, line(), topic.heldBack);
    } else {
      topic.heldBack++;
      if (freeLines > 1) topic.latest = line;
    }
    return topic;
  }

  private write(topic: Topic, { level, text, stack }: Line, skipped: number): void {
    const summary = skipped > 0 ? ` (and ${skipped} more since the last such line)` : '';
    if (stack) this.logger.error(text + summary, stack);
    else this.logger[level](text + summary);
    Object.assign(topic, { written: topic.written + 1, heldBack: 0, latest: undefined });
  }
}

/** The stack without the message, which was written quoted. */
function stackFrames(error: unknown): string | undefined {
  if (!isObject(error) || typeof error.stack !== 'string') return undefined;
  return error.stack.replace(messageOf(error), '');
}
