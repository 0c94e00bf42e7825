import { guarded } from '../../../util/objects.js';
import { isSealed } from '../encryption.js';
import type { Provenance } from '../provenance.js';
import { NO_KEY, type StepTime } from '../record.js';

/** What a later run has to know of a step, beside its result. */
export interface StepNotes {
  /** The names under which its nested calls took downstream keys. */
  readonly keys?: readonly string[];
  /** Who made the call, for what its fingerprint does not tell. */
  readonly caller?: Partial<Provenance>;
  /** The tag of the user whose request it was. */
  readonly subject?: string;
}

/** A line is `["<name>",<finishedAt>,<notes>]`, a tab and a record. This is a stored format. */
export function writeLine(time: StepTime, notes: StepNotes, record: string): string {
  return `${JSON.stringify([...time, notes])}\t${record}`;
}

export function readLine(line: string): { time: StepTime; notes: StepNotes; record: string } {
  if (isSealed(line)) throw new Error(NO_KEY);
  const tab = line.indexOf('\t');
  const [name, at, notes] = JSON.parse(line.slice(0, tab)) as [...StepTime, StepNotes];
  return { time: [name, at], notes, record: line.slice(tab + 1) };
}

/** Those of the first step, if it can be read. */
export function notesIn([first]: readonly string[] = []): StepNotes | undefined {
  return first === undefined ? undefined : guarded(() => readLine(first).notes);
}
