// Holds one instance, or many, and runs their methods for its parent.
import { skewWallClock } from './clock.js';
import { Instance } from './instance.js';

const instances = [];

const commands = {
  async boot({ firstIndex, count, ...settings }) {
    while (instances.length < count) {
      instances.push(await Instance.start({ ...settings, index: firstIndex + instances.length }));
    }
  },
  stop: () => Promise.all(instances.splice(0).map((instance) => instance.stop())),
  order: (what) => instances[0].order(what),
};

skewWallClock(Number(process.argv[2]));
process.on('disconnect', () => process.exit());
process.on('message', async ({ id, command, argument }) => {
  const answer = await (commands[command]?.(argument) ??
    instances.map((instance) => instance[command](argument)));
  process.send({ id, answer });
});
process.send('ready');
