import { execFile } from 'node:child_process';
import { rm, writeFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { promisify } from 'node:util';

const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');

// Type errors are the job of `npm run typecheck`; leaving them out halves the build.
const compile = (project) =>
  promisify(execFile)(process.execPath, [tsc, '-p', project, '--noCheck']);

await rm('dist', { recursive: true, force: true });
await Promise.all(['tsconfig.json', 'tsconfig.cjs.json'].map(compile));
await writeFile('dist/cjs/package.json', '{ "type": "commonjs" }\n');
