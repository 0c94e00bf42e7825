import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import os from 'node:os';
import { join } from 'node:path';
import { format } from 'prettier';
import { svg } from './chart.js';
import { table } from './table.js';

const PAGE = 'outage-lab.md';
const TOLERABLE_LAG_MS = 20;

export const markdown = (text) => format(text, { parser: 'markdown' });

export function warning(lagMs = 0) {
  if (lagMs <= TOLERABLE_LAG_MS) return '';
  return (
    `**The machine was busy: some requests were sent ${lagMs} ms late. ` +
    'Run this again on a quiet one before you rely on it.**'
  );
}

function conditions(lagMs) {
  const { version } = createRequire(import.meta.url)('cockatiel/package.json');
  const cores = `${os.availableParallelism()} cores of ${os.cpus()[0]?.model.trim() ?? os.arch()}`;
  const lag =
    lagMs === undefined ? '' : ` 99% of requests were sent within ${lagMs} ms of their time.`;
  return `Node ${process.versions.node}, cockatiel ${version}, ${cores}.${lag}`;
}

/** The page, cut at one experiment's markers. */
export async function readPage(folder, name) {
  const path = join(folder, PAGE);
  const page = await readFile(path, 'utf8');
  const [open, close] = [`<!-- lab:${name} -->`, `<!-- /lab:${name} -->`];
  const [from, to] = [page.indexOf(open), page.indexOf(close)];
  if (from < 0 || to < from) throw new Error(`${path} needs the markers ${open} and ${close}`);
  return { path, before: page.slice(0, from + open.length), after: page.slice(to) };
}

/** Replaces one experiment's results and chart, and leaves the rest of the page alone. */
export async function publish(folder, name, result, lagMs) {
  const { path, before, after } = await readPage(folder, name);
  const image = `![${result.chart.title}](lab/${name}.svg)`;
  const notes = [warning(lagMs), `_${conditions(lagMs)}_`];
  const blocks = [before, result.setup, table(result), ...notes, image, after];
  const page = await markdown(blocks.join('\n\n'));
  await mkdir(join(folder, 'lab'), { recursive: true });
  await writeFile(join(folder, 'lab', `${name}.svg`), svg(result.chart));
  await writeFile(path, page);
}
