import { ownErrorIn } from '../../classify/classify.js';
import { marks, ResilienceConfigError } from '../../classify/errors.js';
import { isHttpException } from '../../classify/http-errors.js';
import type { Services } from '../../contract/index.js';
import { ClassRegistry } from './class-registry.js';
import type { IdempotentSettings } from './idempotency.options.js';
import {
  readRecord,
  type Recordable,
  type Replayable,
  type Signature,
  writeRecord,
} from './record.js';

/** There is always room for a step that returns no more than an id. */
const SMALL_STEP_BYTES = 200;

/** Decides which of one method's outcomes are kept, and turns them into records and back. */
export class RecordSerializer {
  private readonly classes: ClassRegistry;
  private readonly signature: (() => Signature) | undefined;

  constructor(
    private readonly settings: IdempotentSettings,
    private readonly services: Services,
    private readonly method: string,
  ) {
    this.classes = new ClassRegistry(settings.types, (name) => {
      services.log.warnOnce(
        `A result of ${method} holds a ${name}, which no other process can replay. ` +
          `Add \`types: [${name}]\` to its @Idempotent.`,
      );
    });
  }

  /** One whose records say which call made them. */
  signing(signature: () => Signature): RecordSerializer {
    return Object.assign(Object.create(this) as RecordSerializer, { signature });
  }

  /** A sender that cannot choose a new key must get past a refusal, as of a bad signature. */
  get keepsRefusals(): boolean {
    return !(this.settings.key && this.settings.http);
  }

  /** Whether a failure is the operation's answer, to be replayed. */
  isFinal(error: unknown): boolean {
    const { services } = this;
    const { storeIf } = this.settings;
    const kind = services.recognise(error);
    if (ownErrorIn(error) || kind === 'cancelled') return false;
    const chosen = storeIf && services.ask('storeIf', () => Boolean(storeIf(error)));
    return (
      chosen ??
      (this.keepsRefusals &&
        kind === 'permanent' &&
        isHttpException(error) &&
        !marks.uncertain.has(error as object))
    );
  }

  /** Whether a failure leaves it unknown if the work took effect. */
  isUnknown(error: unknown): boolean {
    const { services } = this;
    const { unknownIf } = this.settings;
    const chosen = unknownIf && services.ask('unknownIf', () => unknownIf(error));
    return chosen === undefined ? services.isUncertain(error) : Boolean(chosen);
  }

  write(outcome: Recordable): string {
    return writeRecord(
      outcome,
      this.classes,
      this.settings.maxResultBytes,
      (reason) => {
        this.services.log.warnOnce(
          `A result of ${this.method} cannot be replayed, as ${reason}. ` +
            'Duplicates do not run, and get RECORD_UNREADABLE.',
        );
      },
      this.signature?.(),
    );
  }

  /** A step's result, in what is left of `maxResultBytes` after the steps before it. */
  writeStep(name: string, content: unknown, usedBytes: number): string {
    const maxBytes = Math.max(SMALL_STEP_BYTES, this.settings.maxResultBytes - usedBytes);
    return writeRecord({ kind: 'value', content }, this.classes, maxBytes, (reason) => {
      this.services.log.warnOnce(
        `The step "${name}" of ${this.method} cannot be replayed, as ${reason}. ` +
          'A call that would resume after it gets RECORD_UNREADABLE.',
        `${this.method} step ${reason.slice(0, 20)}`,
      );
    });
  }

  /** Throws if the value could not be replayed. */
  writeWhole(content: unknown, signature: Signature): string {
    return writeRecord(
      { kind: 'value', content },
      this.classes,
      this.settings.maxResultBytes,
      (reason) => {
        throw new ResilienceConfigError(
          this.settings.name,
          `the value cannot be stored, as ${reason}.`,
        );
      },
      signature,
    );
  }

  read(record: string): Replayable {
    return readRecord(record, this.classes);
  }
}
