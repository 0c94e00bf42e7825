/** One attempt's share of a quota. */
export interface Turn {
  readonly at: number;
  cost: number;
}

/**
 * Remembers when each recent attempt started. A token bucket or a fixed window would be smaller,
 * but lets twice the limit through around an edge, which is what a dependency punishes.
 */
export class TurnLog {
  private turns: Turn[] = [];
  private oldest = 0;
  private sum = 0;
  private forgottenUpTo = -Infinity;
  /** Whether some turn has cost other than 1, so that a unit's turn must be searched for. */
  private isWeighted = false;

  add(at: number, cost: number): Turn {
    const turn = { at, cost };
    if (cost === 0) return turn;
    this.turns.push(turn);
    this.sum += cost;
    this.isWeighted ||= cost !== 1;
    return turn;
  }

  /** For a turn that was added a moment ago. */
  remove(turn: Turn): void {
    const place = this.turns.lastIndexOf(turn);
    if (place < this.oldest) return;
    this.turns.splice(place, 1);
    this.sum -= turn.cost;
  }

  reduce(turn: Turn, amount: number): void {
    if (turn.at <= this.forgottenUpTo) return;
    turn.cost -= amount;
    this.sum -= amount;
    this.isWeighted = true;
  }

  /** Forgets the turns up to `time`, and gives the cost of the others. */
  sumSince(time: number): number {
    for (
      let turn = this.turns[this.oldest];
      turn && turn.at <= time;
      turn = this.turns[++this.oldest]
    ) {
      this.sum -= turn.cost;
      this.forgottenUpTo = Math.max(this.forgottenUpTo, turn.at);
    }
    if (this.oldest > this.turns.length / 2) {
      this.turns = this.turns.slice(this.oldest);
      this.oldest = 0;
    }
    return this.sum;
  }

  /** When the turn began that has the `unit`-th oldest unit of cost. */
  startOfUnit(unit: number): number | undefined {
    const { turns, oldest } = this;
    if (!this.isWeighted) return turns[oldest + unit - 1]?.at;
    for (let place = oldest, sum = 0; place < turns.length; place++) {
      sum += turns[place]?.cost ?? 0;
      if (sum >= unit) return turns[place]?.at;
    }
    return undefined;
  }
}
