import { parseArgs } from 'node:util';
import { watchLag } from '../lab/load.js';
import { markdown, warning } from '../lab/report/page.js';
import { bulkhead } from './bulkhead.js';
import { hedge, timeout } from './learnt.js';

const EXPERIMENTS = { bulkhead, timeout, hedge };
const NAMES = Object.keys(EXPERIMENTS);
const QUICK_SCALE = 0.1;

function readArguments() {
  try {
    const options = { quick: { type: 'boolean' } };
    const { values, positionals } = parseArgs({ options, allowPositionals: true });
    const unknown = positionals.find((name) => !NAMES.includes(name));
    if (unknown !== undefined) throw new Error(`There is no experiment "${unknown}".`);
    return { names: positionals.length > 0 ? positionals : NAMES, quick: values.quick };
  } catch ({ message }) {
    console.error(`${message}\n\nUsage: npm run bench:adaptive -- [${NAMES.join('|')}] [--quick]`);
    process.exit(2);
  }
}

function table([head, ...rows]) {
  const rule = head.map((_, column) => (column === 0 ? '---' : '--:'));
  return [head, rule, ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

const { names, quick } = readArguments();
if (quick) console.log('A tenth of the length: this shows that it runs, and measures nothing.\n');
for (const name of names) {
  console.log(`## ${name}\n`);
  const { result, lagMs } = await watchLag(() => EXPERIMENTS[name](quick ? QUICK_SCALE : 1));
  console.log(await markdown([...result.map(table), warning(lagMs)].join('\n\n')));
}
