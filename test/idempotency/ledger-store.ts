import { AsyncLocalStorage } from 'node:async_hooks';
import { type IdempotencyClaim, MemoryIdempotencyStore } from 'nestjs-ballast';

/** A store with transactions over a list, whose commits a test can break. */
export class LedgerStore extends MemoryIdempotencyStore {
  readonly effects: string[] = [];
  /** Each stands in for one commit, in turn. */
  readonly commits: ((commit: () => Promise<boolean>, claim: IdempotencyClaim) => any)[] = [];
  private readonly open = new AsyncLocalStorage<string[]>();

  write(effect: string) {
    this.open.getStore()!.push(effect);
  }

  async transact(claim: IdempotencyClaim, work: () => Promise<string>): Promise<boolean> {
    const writes: string[] = [];
    const record = await this.open.run(writes, work);
    const commit = async () => {
      const isOwner = await super.complete(claim, record);
      if (isOwner) this.effects.push(...writes);
      return isOwner;
    };
    const broken = this.commits.shift();
    return broken ? broken(commit, claim) : commit();
  }
}

export const connectionLost = () =>
  Object.assign(new Error('read ECONNRESET'), { code: 'ECONNRESET' });
