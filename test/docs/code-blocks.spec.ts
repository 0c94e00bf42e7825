import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import { compile } from '../support/compile.js';

const TS_BLOCK = /^[ \t]*```(?:ts|typescript)\b.*\n([^]*?)^[ \t]*```/gm;

function blocksOf(markdown: string) {
  return [...markdown.matchAll(TS_BLOCK)].map((match) => ({
    code: match[1]!,
    fenceLine: markdown.slice(0, match.index).split('\n').length,
  }));
}

const FAULTY = [
  '# A page with faults',
  '```ts',
  "import { Retry } from 'nestjs-ballast';",
  'const declaredAbove = Retry({ attemps: 3 });',
  '```',
  '- In a list:',
  '  ```ts',
  '  declaredAbove;',
  "  import { Scope } from 'nestjs-ballast/core';",
  '  ```',
].join('\n');

const manual = ['README.md', 'sample/README.md', ...readdirSync('docs').map((it) => `docs/${it}`)]
  .filter((path) => path.endsWith('.md') && existsSync(path))
  .map((path) => ({ path, blocks: blocksOf(readFileSync(path, 'utf8')) }))
  .filter(({ blocks }) => blocks.length > 0);
const faulty = { path: 'faulty.md', blocks: blocksOf(FAULTY) };

/** What a test in a new Nest app has without an import. */
const TEST_GLOBALS = `declare global {
  const it: typeof import('@jest/globals').it;
  const expect: typeof import('@jest/globals').expect;
}`;
const sources = [...manual, faulty].flatMap(({ blocks }) => blocks.map((it) => it.code));
const program = compile([...sources, TEST_GLOBALS]);

function problemsOf({ path, blocks }: typeof faulty) {
  return blocks.flatMap(({ code, fenceLine }) =>
    program.problemsIn(code).map(({ line, message }) => `${path}:${fenceLine + line} ${message}`),
  );
}

it.each(manual)('the code in $path compiles', (page) => {
  expect(problemsOf(page)).toEqual([]);
});

it('finds a misspelt option, a name from another block and a private import, by their lines', () => {
  expect(problemsOf(faulty)).toEqual([
    expect.stringMatching(/^faulty.md:4 .*'attemps'/),
    expect.stringMatching(/^faulty.md:8 .*'declaredAbove'/),
    expect.stringMatching(/^faulty.md:9 .*'nestjs-ballast\/core'/),
  ]);
});
