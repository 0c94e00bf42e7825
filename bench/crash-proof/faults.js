const REPLIES_PER_FAULT = 8;

/** Deals out every kind of fault once, in a random order, then again. Kinds overlap in time. */
export function faultDealer({ fleet, server, proxy, mode, leaseMs, random, counts }) {
  const anyOf = (items) => items[Math.floor(random() * items.length)];
  const faults = {
    kills: () => fleet.kill(anyOf(fleet.listening)),
    // Past its lease, so that it wakes to find its keys taken.
    freezes: () => fleet.freeze(anyOf(fleet.listening), leaseMs * (1.5 + random())),
    restarts: () => server.restart(),
    lossBursts() {
      for (let n = 0; n < REPLIES_PER_FAULT; n++) {
        // Half are aimed at the reply that matters most: the one to the result's write.
        void proxy.loseReply(n % 2 ? '' : mode.transactional ? 'COMMIT' : '"v":');
      }
    },
  };
  const inProgress = {};
  let deck = [];

  return {
    async deal() {
      if (deck.length === 0) deck = Object.keys(faults);
      const kind = anyOf(deck);
      deck = deck.filter((other) => other !== kind);
      await inProgress[kind];
      counts[kind] = (counts[kind] ?? 0) + 1;
      inProgress[kind] = Promise.resolve(faults[kind]());
      inProgress[kind].catch((error) => fleet.crashes.push(error.message));
    },
    finished: () => Promise.allSettled(Object.values(inProgress)),
  };
}
