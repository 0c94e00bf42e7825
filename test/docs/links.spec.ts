import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, it } from '@jest/globals';

const manual = readdirSync('docs')
  .filter((name) => name.endsWith('.md'))
  .map((name) => `docs/${name}`);
const pages = ['README.md', 'sample/README.md', 'bench/README.md', 'test/README.md', ...manual];

const proseOf = (path: string) => readFileSync(path, 'utf8').replace(/^```[^]*?^```/gm, '');

function anchorsOf(path: string) {
  return [...proseOf(path).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
    title!
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );
}

function brokenLinks(path: string, prose = proseOf(path)) {
  return [...prose.matchAll(/\]\((?!https?:)([^)]+)\)/g)]
    .map(([, link]) => link!)
    .filter((link) => {
      const [file, anchor] = link.split('#');
      const target = file ? join(dirname(path), file) : path;
      return !existsSync(target) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
    });
}

it.each(pages)('every link in %s leads somewhere', (path) => {
  expect(brokenLinks(path)).toEqual([]);
});

it('finds a missing page and a missing heading', () => {
  const prose = '[a](gone.md) [b](retry.md#gone) [c](retry.md#options)';
  expect(brokenLinks('docs/timeout.md', prose)).toEqual(['gone.md', 'retry.md#gone']);
});

it('lists every page in the README', () => {
  const readme = proseOf('README.md');
  expect(manual.filter((path) => !readme.includes(`](${path})`))).toEqual([]);
});

it('names only scripts that exist', () => {
  const { scripts } = JSON.parse(readFileSync('package.json', 'utf8'));
  const named = pages.flatMap((path) =>
    [...readFileSync(path, 'utf8').matchAll(/npm run ([\w:-]+)/g)].map(([, name]) => name!),
  );
  expect(named.filter((name) => !(name in scripts))).toEqual([]);
});
