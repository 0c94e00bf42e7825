import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { expect, it } from '@jest/globals';
import { afterTest } from '../support/cleanup.js';

const MAIN = `import { NestFactory } from '@nestjs/core';
import { AppModule } from './app.module.js';

const app = await NestFactory.create(AppModule); // the app
await app.listen(3000);
`;
const moduleWith = (metadata: string) => `import { Module } from '@nestjs/common';
import { Other } from './other.js';

@Module(${metadata})
export class AppModule {}
`;

/** Runs the schematic as `nest add` does, with no terminal. */
function project(files: Record<string, string>) {
  const cwd = mkdtempSync(join(tmpdir(), 'nest-add-'));
  afterTest(() => rmSync(cwd, { recursive: true }));
  symlinkSync(resolve('node_modules'), join(cwd, 'node_modules'));
  const all = {
    'package.json': '{\n  "dependencies": { "@nestjs/core": "^11.0.1" }\n}\n',
    'src/main.ts': MAIN,
    ...files,
  };
  for (const [path, text] of Object.entries(all)) {
    mkdirSync(dirname(join(cwd, path)), { recursive: true });
    writeFileSync(join(cwd, path), text);
  }
  const add = (...flags: string[]) =>
    execFileSync(
      'sh',
      [
        '-c',
        `"${process.execPath}" node_modules/.bin/schematics nestjs-ballast:nest-add --skip-install ${flags.join(' ')} 2>&1`,
      ],
      { cwd, encoding: 'utf8' },
    );
  return { add, read: (path: string) => readFileSync(join(cwd, path), 'utf8') };
}

it.each([
  ['{ imports: [] }', '{ imports: [ResilienceModule.forRoot()] }'],
  ['{ imports: [Other] }', '{ imports: [ResilienceModule.forRoot(), Other] }'],
  [
    '{\n  imports: [\n    // Last\n    Other,\n  ],\n}',
    '{\n  imports: [\n    ResilienceModule.forRoot(),\n    // Last\n    Other,\n  ],\n}',
  ],
  ['{ providers: [Other] }', '{ imports: [ResilienceModule.forRoot()], providers: [Other] }'],
  ['{}', '{ imports: [ResilienceModule.forRoot()] }'],
])('wires a module with %j', (before, after) => {
  const { add, read } = project({ 'src/app.module.ts': moduleWith(before) });
  expect(add()).not.toMatch('by hand');
  expect(read('src/app.module.ts')).toBe(
    moduleWith(after).replace('\n', "\nimport { ResilienceModule } from 'nestjs-ballast';\n"),
  );
  expect(read('src/main.ts')).toBe(
    MAIN.replace('// the app\n', '// the app\napp.enableShutdownHooks();\n'),
  );
});

it('adds health on request, and changes nothing the second time', () => {
  const { add, read } = project({
    'src/app.module.ts': moduleWith('{ imports: [] }')
      .replaceAll('\n', '\r\n')
      .replaceAll("'", '"'),
  });
  add();
  add('--health');
  expect(read('src/app.module.ts')).toContain(
    'import { ResilienceHealthModule } from "nestjs-ballast/health";\r\n',
  );
  expect(read('src/app.module.ts')).toContain(
    '[ResilienceHealthModule.forRoot(), ResilienceModule.forRoot()]',
  );
  expect(JSON.parse(read('package.json')).dependencies['@nestjs/terminus']).toBe('^11.0.0');
  expect(add('--health')).not.toMatch(/UPDATE|by hand/);
});

it.each(['{ imports }', '{ imports: modules() }', '{ ...common }', 'metadata'])(
  'leaves %s alone, and says what to do',
  (metadata) => {
    const files = {
      'src/app.module.ts': moduleWith(metadata),
      'src/main.ts': MAIN.replace('const app = await', 'void'),
    };
    const { add, read } = project(files);
    expect(add()).toMatch(
      /by hand: add ResilienceModule.forRoot\(\)[^]*by hand: call app.enableShutdownHooks/,
    );
    for (const [path, text] of Object.entries(files)) expect(read(path)).toBe(text);
  },
);

it('finds the module where it is imported elsewhere', () => {
  const core =
    "import { ResilienceModule } from 'nestjs-ballast';\nexport const it = ResilienceModule.forRootAsync({});\n";
  const { add, read } = project({
    'src/app.module.ts': moduleWith('{}'),
    'src/core/core.ts': core,
  });
  add();
  expect(read('src/app.module.ts')).toBe(moduleWith('{}'));
});
