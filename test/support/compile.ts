import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import ts from 'typescript';

const { name, exports } = JSON.parse(readFileSync('package.json', 'utf8'));

/** A strict Nest app, in which the package's entry points stand for their source. */
const OPTIONS: ts.CompilerOptions = {
  target: ts.ScriptTarget.ES2023,
  module: ts.ModuleKind.NodeNext,
  moduleDetection: ts.ModuleDetectionKind.Force,
  types: ['node', 'reflect-metadata'],
  strict: true,
  strictPropertyInitialization: false,
  experimentalDecorators: true,
  emitDecoratorMetadata: true,
  isolatedModules: true,
  skipLibCheck: true,
  noEmit: true,
  paths: Object.fromEntries(
    Object.keys(exports).map((path) => [name + path.slice(1), [resolve('lib', path, 'index.ts')]]),
  ),
};

export interface Problem {
  /** Counts from 1. */
  line: number;
  message: string;
}

/** Reads each of `sources` as a module of its own, all in one program, as an editor would. */
export function compile(sources: string[]) {
  // In a folder that does not exist. Only a source that begins with its path can be imported.
  const paths = sources.map((source, index) =>
    resolve('snippets', /^\/\/ src\/(\S+)\n/.exec(source)?.[1] ?? `${index}.ts`),
  );
  const read = (path: string) => sources[paths.indexOf(path)] ?? ts.sys.readFile(path);
  const service = ts.createLanguageService({
    ...ts.sys,
    fileExists: (path) => paths.includes(path) || ts.sys.fileExists(path),
    directoryExists: (path) => path === resolve('snippets') || ts.sys.directoryExists(path),
    useCaseSensitiveFileNames: () => true,
    getCompilationSettings: () => OPTIONS,
    getDefaultLibFileName: ts.getDefaultLibFilePath,
    getScriptFileNames: () => paths,
    getScriptVersion: () => '1',
    getScriptSnapshot(path) {
      const text = read(path);
      return text === undefined ? undefined : ts.ScriptSnapshot.fromString(text);
    },
  });
  const pathOf = (source: string) => paths[sources.indexOf(source)]!;

  return {
    problemsIn(source: string): Problem[] {
      const path = pathOf(source);
      return [
        ...service.getSyntacticDiagnostics(path),
        ...service.getSemanticDiagnostics(path),
      ].map(({ start, messageText }) => ({
        line: source.slice(0, start).split('\n').length,
        message: ts.flattenDiagnosticMessageText(messageText, '\n'),
      }));
    },
    completionsAt(source: string, position: number): string[] {
      const completions = service.getCompletionsAtPosition(pathOf(source), position, {});
      return completions?.entries.map((entry) => entry.name) ?? [];
    },
  };
}
