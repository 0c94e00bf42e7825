// What `skipLibCheck: false` would say of our declarations, without its noise about everyone else's.
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import ts from 'typescript';

const { exports } = createRequire(import.meta.url)('nestjs-ballast/package.json');
const folder = resolve('node_modules/nestjs-ballast');
const entries = Object.values(exports)
  .filter((targets) => targets.import)
  .flatMap((targets) => [targets.import.types, targets.require.types]);

const program = ts.createProgram(
  entries.map((path) => resolve(folder, path)),
  { module: ts.ModuleKind.NodeNext, target: ts.ScriptTarget.ES2023, strict: true, types: ['node'] },
);
const problems = program
  .getSourceFiles()
  .filter(({ fileName }) => fileName.startsWith(`${folder}/dist/`))
  .flatMap((file) => program.getSemanticDiagnostics(file))
  .concat(program.getOptionsDiagnostics());

console.error(ts.formatDiagnostics(problems, ts.createCompilerHost({})));
if (problems.length > 0) process.exitCode = 1;
