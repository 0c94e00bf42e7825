import { execFile } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import { BaseExceptionFilterContext } from '@nestjs/core/exceptions/base-exception-filter-context.js';
import { boot } from '../support/app.js';
import { afterTest } from '../support/cleanup.js';

const core = new Map(
  readdirSync('lib/core').map((file) => [file, readFileSync(`lib/core/${file}`, 'utf8')]),
);

it('the core has no circle of imports, those of types included', () => {
  const left = new Map(core);
  for (let size = Infinity; left.size < size;) {
    size = left.size;
    for (const [file, text] of left) {
      const imports = [...text.matchAll(/from '\.\/(.*)\.js'/g)];
      if (!imports.some(([, name]) => left.has(`${name}.ts`))) left.delete(file);
    }
  }
  expect([core.size > 0, ...left.keys()]).toEqual([true]);
});

it('the core names no policy, client or transport', () => {
  const names =
    /retry(?!After)|hedge|breaker|circuit|bulkhead|rate.?limit|fallback|idempoten|coalesc|client|http|grpc|graphql/i;
  expect([...core].filter(([, text]) => names.test(text)).map(([file]) => file)).toEqual([]);
});

it('the linter keeps a policy from the core, the context and its siblings', async () => {
  const paths = [
    '../../core/call.js',
    '../../context/index.js',
    '../hedge/hedged-race.js',
    '../../contract/index.js',
  ];
  const args = [
    'node_modules/eslint/bin/eslint.js',
    '--stdin',
    '--format',
    'json',
    '--stdin-filename',
  ];
  const report = await new Promise<string>((resolve) => {
    const eslint = execFile(
      process.execPath,
      [...args, 'lib/policies/retry/definition.ts'],
      (_error, out) => resolve(out),
    );
    eslint.stdin!.end(paths.map((path) => `export type * from '${path}';\n`).join(''));
  });
  const refused = JSON.parse(report)[0].messages.filter(
    ({ ruleId }) => ruleId === 'import-x/no-restricted-paths',
  );
  expect(refused.map(({ line }) => line)).toEqual([1, 2, 3]);
}, 120_000);

it('boot fails if Nest has lost something that we rely on', async () => {
  const { prototype } = BaseExceptionFilterContext;
  Object.setPrototypeOf(prototype, null);
  const parent = Object.getPrototypeOf(BaseExceptionFilterContext).prototype;
  afterTest(() => Object.setPrototypeOf(prototype, parent));
  await expect(boot({})).rejects.toThrow(/this version of Nest has changed its exception filters/);
});
