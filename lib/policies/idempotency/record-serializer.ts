import { ownErrorIn } from '../../classify/classify.js';
import { marks } from '../../classify/errors.js';
import { isHttpException } from '../../classify/http-errors.js';
import type { Services } from '../../contract/index.js';
import { ClassRegistry } from './class-registry.js';
import type { IdempotentSettings } from './idempotency.options.js';
import type { Provenance } from './provenance.js';
import { readRecord, type Recordable, type Replayable, writeRecord } from './record.js';

/** Decides which of one method's outcomes are kept, and turns them into records and back. */
export class RecordSerializer {
  private readonly classes: ClassRegistry;
  private readonly caller: Provenance | undefined;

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
  signing(caller: Provenance | undefined): RecordSerializer {
    return Object.assign(Object.create(this) as RecordSerializer, { caller });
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
      { ...outcome, caller: this.caller },
      this.classes,
      this.settings.maxResultBytes,
      (reason) => {
        this.services.log.warnOnce(
          `A result of ${this.method} cannot be replayed, as ${reason}. ` +
            'Duplicates do not run, and get RECORD_UNREADABLE.',
        );
      },
    );
  }

  read(record: string): Replayable {
    return readRecord(record, this.classes);
  }
}
