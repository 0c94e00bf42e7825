import { inspect } from 'node:util';
import { errorLabel } from '../../classify/error-label.js';
import type { PolicyEvent } from '../../core/index.js';

export type Fields = Readonly<Record<string, string | number | boolean>>;

/** An event's plain values. Its `type` is `event`, and its error is given by its label. */
export function fieldsOf({ type, ...rest }: PolicyEvent): Fields {
  const fields: Record<string, string | number | boolean> = { event: type };
  for (const [key, value] of Object.entries<unknown>(rest)) {
    if (key === 'error' && value !== undefined) fields.errorKind = errorLabel(value);
    else if (['string', 'number', 'boolean'].includes(typeof value)) fields[key] = value as string;
  }
  return fields;
}

/** To pino and winston it is an object with fields. To a logger that prints it, it is its text. */
export class StructuredLine {
  constructor(
    readonly msg: string,
    fields: Fields,
  ) {
    Object.assign(this, fields);
  }

  get message(): string {
    return this.msg;
  }

  toString(): string {
    return this.msg;
  }

  toJSON(): string {
    return this.msg;
  }

  [inspect.custom](): string {
    return this.msg;
  }
}
