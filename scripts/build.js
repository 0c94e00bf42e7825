import { execFile } from 'node:child_process';
import { rm, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { promisify } from 'node:util';
import * as assets from '../lib/dashboard/assets.js';

const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');

// Type errors are the job of `npm run typecheck`; leaving them out halves the build.
const compile = (project) =>
  promisify(execFile)(process.execPath, [tsc, '-p', project, '--noCheck']);

await rm('dist', { recursive: true, force: true });
await Promise.all(['tsconfig.json', 'tsconfig.cjs.json'].map(compile));
await writeFile('dist/cjs/package.json', '{ "type": "commonjs" }\n');

// The dashboard's browser code ships as string literals, so that no file is read at run time.
for (const [build, declare] of [
  ['esm', 'export const '],
  ['cjs', 'exports.'],
]) {
  const lines = Object.entries(assets).map(
    ([name, text]) => `${declare}${name} = ${JSON.stringify(text)};\n`,
  );
  await writeFile(`dist/${build}/dashboard/assets.js`, lines.join(''));
  await rm(`dist/${build}/dashboard/client`, { recursive: true });
}
