import type { IncomingMessage } from 'node:http';
import { json } from 'node:stream/consumers';
import type { Answer } from './fake-server.js';

export interface Charge {
  id: string;
  orderId: string;
  amount: number;
  /** How many requests have carried this charge's key. */
  requests: number;
}

const MAX_CHARGES = 10_000;

/** Like a real gateway it knows a repeat only by its Idempotency-Key: a new key charges again. */
export class FakeGateway {
  private readonly charges = new Map<string, Charge>();

  get ledger(): Charge[] {
    return [...this.charges.values()];
  }

  async charge(request: IncomingMessage): Promise<Answer> {
    const key = request.headers['idempotency-key'];
    const { orderId, amount, card } = (await json(request)) as Charge & { card: string };
    if (typeof key !== 'string') return { status: 400, body: { error: 'key_required' } };
    if (card === 'tok_declined') return { status: 402, body: { error: 'card_declined' } };

    let charge = this.charges.get(key);
    if (!charge) {
      if (this.charges.size >= MAX_CHARGES) return { status: 507, body: { error: 'ledger_full' } };
      charge = { id: `ch_${this.charges.size + 1}`, orderId, amount, requests: 0 };
      this.charges.set(key, charge);
    }
    charge.requests++;
    return { status: 201, body: { id: charge.id } };
  }
}
