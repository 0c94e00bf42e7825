import { Logger } from '@nestjs/common';
import { LRUCache } from 'lru-cache';
import { causeChain } from '../../classify/cause-chain.js';
import { messageOf } from '../../classify/errors.js';
import { backgroundTimer, type Log, now, type PolicyEvent } from '../../core/index.js';
import { guarded, isObject } from '../../util/objects.js';
import { type Fields, fieldsOf, StructuredLine } from './structured-line.js';

const QUIET_MS = 30_000;
const MAX_TOPICS = 2_000;
/** A breaker may open, close and open again before its lines are held back. */
const FREE_STATE_LINES = 3;
/** One dependency's outage may degrade hundreds of methods, each of them a topic. */
const MAX_GROUP_LINES = 20;
const OBSERVED = ' (observed only, and not enforced)';
const TOO_MANY = 'More policies are in trouble than are logged. Events and metrics have them all.';

interface Line {
  readonly level: 'log' | 'warn' | 'error';
  readonly text: string;
  readonly stack?: string;
  readonly fields?: Fields;
}

interface Topic {
  quietUntil: number;
  written: number;
  heldBack: number;
  latest?: Line;
}

/** Text from outside is quoted, so that it cannot forge a log line. */
export function quote(text: string, most = 300): string {
  return JSON.stringify(text.length > most ? `${text.slice(0, most)}…` : text);
}

/** An error's message and that of its innermost cause, since "fetch failed" alone says nothing. */
export function explain(error: unknown, most?: number): string {
  const message = messageOf(error);
  const root = guarded(() => causeChain(error).at(-1));
  // A refused connection to a name with several addresses has a code and no message.
  const cause = root && (messageOf(root) || guarded(() => root.code));
  const isNews = typeof cause === 'string' && !message.includes(cause);
  return isNews ? `${quote(message, most)}, caused by ${quote(cause, most)}` : quote(message, most);
}

/** Writes what an operator should know to Nest's logger, a few lines per topic in 30 s at most. */
export class ThrottledLog implements Log {
  private readonly logger = new Logger('Resilience');
  // Sized rather than counted, so that the cache is not allocated up front.
  private readonly topics = new LRUCache<string, Topic>({
    maxSize: MAX_TOPICS,
    sizeCalculation: () => 1,
  });

  private event: PolicyEvent | undefined;

  /** The lines that `write` writes get the event's fields. */
  about<Event extends PolicyEvent>(event: Event, write: (event: Event, log: Log) => void): void {
    const earlier = this.event;
    this.event = event;
    try {
      write(event, this);
    } finally {
      this.event = earlier;
    }
  }

  warnOnce(text: string, topic = text): void {
    if (this.topics.get(topic)) return;
    this.topics.set(topic, { quietUntil: Infinity, written: 1, heldBack: 0 });
    this.print(this.withFields({ level: 'warn', text }));
  }

  fault(what: string, error: unknown): void {
    this.summarise('faults', what, () => ({
      level: 'error',
      text: `${what}: ${explain(error)}`,
      stack: stackFrames(error),
    }));
  }

  stateChange(subject: string, level: Line['level'], change: string): void {
    const topic = this.topic(`state ${subject}`);
    const line = this.withFields({ level, text: `${subject} ${change}` });
    if (topic.written < FREE_STATE_LINES) {
      this.write(topic, line, topic.heldBack);
      return;
    }
    topic.latest = line;
    if (topic.heldBack++ > 0) return;
    // The last change is always written, or the log could end on "opened" for a closed breaker.
    backgroundTimer(topic.quietUntil - now(), () => {
      if (topic.latest) this.write(topic, topic.latest, topic.heldBack - 1);
    });
  }

  warn(topic: string, text: () => string): void {
    this.summarise('warnings', topic, () => ({ level: 'warn', text: text() }));
  }

  /** Keeps to one line for each topic, and to `MAX_GROUP_LINES` for its whole group. */
  private summarise(group: 'faults' | 'warnings', name: string, line: () => Line): void {
    const topic = this.topic(name);
    if (topic.written > 0) {
      topic.heldBack++;
      return;
    }
    const all = this.topic(`all ${group}`);
    if (all.written < MAX_GROUP_LINES) {
      this.write(topic, this.withFields(line()), topic.heldBack);
    } else {
      topic.heldBack++;
      if (all.written === MAX_GROUP_LINES) this.print({ level: 'warn', text: TOO_MANY });
    }
    all.written++;
  }

  private withFields(line: Line): Line {
    const { event } = this;
    return event
      ? { ...line, text: line.text + (event.observed ? OBSERVED : ''), fields: fieldsOf(event) }
      : line;
  }

  private topic(name: string): Topic {
    let topic = this.topics.get(name);
    if (!topic) this.topics.set(name, (topic = { quietUntil: -Infinity, written: 0, heldBack: 0 }));
    const time = now();
    if (time >= topic.quietUntil) Object.assign(topic, { quietUntil: time + QUIET_MS, written: 0 });
    return topic;
  }

  private write(topic: Topic, line: Line, skipped: number): void {
    Object.assign(topic, { written: topic.written + 1, heldBack: 0, latest: undefined });
    const summary = skipped > 0 ? ` (and ${skipped} more since the last such line)` : '';
    this.print({ ...line, text: line.text + summary });
  }

  private print({ level, text, stack, fields }: Line): void {
    const message = fields ? new StructuredLine(text, fields) : text;
    try {
      if (stack) this.logger.error(message, stack);
      else this.logger[level](message);
    } catch {
      // A logger may take only text. One that is broken must not fail a call.
      if (fields) this.print({ level, text, stack });
    }
  }
}

/** The stack without the message, which was written quoted. */
function stackFrames(error: unknown): string | undefined {
  const stack = guarded(() => isObject(error) && error.stack);
  return typeof stack === 'string'
    ? stack.replace(String(guarded(() => (error as Error).message)), '')
    : undefined;
}
