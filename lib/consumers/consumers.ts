import type { ApplicationServices } from '../context/services.js';
import type { PolicyEvent } from '../core/contract.js';
import { currentTry } from './delivery.js';
import { Interruption } from './interruption.js';
import { WaitingRoom } from './waiting-room.js';

/** What the message consumers of one application share. */
export class Consumers {
  readonly room = new WaitingRoom();
  /** Comes first in a shutdown: take no more, and give back what has not begun. */
  readonly stopping = new Interruption();
  /** Comes last: what still waits is lost. */
  readonly closing = new Interruption();
  private readonly intakes: (() => unknown)[] = [];
  private stopListening: (() => void) | undefined;

  constructor(readonly services: ApplicationServices) {}

  /** `stop` keeps a transport from taking more work. */
  add(stop: () => unknown): void {
    this.intakes.push(stop);
  }

  /** Begins to follow the policies' events, which an application without consumers need not. */
  listen(): void {
    this.stopListening ??= this.services.events.add((event) => {
      this.hear(event);
    });
  }

  /** The shutdown waits for each transport to stop, as it does for running calls. */
  stop(): void {
    const { services } = this;
    for (const stop of this.intakes.splice(0)) {
      services.workBegan();
      void new Promise((resolve) => {
        resolve(stop());
      })
        .catch((error: unknown) => {
          services.log.fault('A consumer could not be stopped', error);
        })
        .then(() => {
          services.workEnded();
        });
    }
    this.stopping.fire();
  }

  private hear(event: PolicyEvent & { readonly reason?: unknown }): void {
    if (event.type === 'circuit-half-open' || event.type === 'circuit-closed') {
      this.room.reopened(event.policy);
    }
    const current = currentTry();
    if (!current) return;
    // An error does not name its partition, which may be personal data. The event before it does.
    if (event.partition !== undefined) current.delivery.partition = event.partition;
    if (event.reason === 'probe-failed') current.wasProbe = true;
  }
}
