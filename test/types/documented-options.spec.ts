import { readFileSync } from 'node:fs';
import { relative, resolve } from 'node:path';
import { expect, it } from '@jest/globals';
import ts from 'typescript';

const entryPoints = Object.keys(JSON.parse(readFileSync('package.json', 'utf8')).exports)
  .filter((path) => path !== './package.json')
  .map((path) => resolve('lib', path, 'index.ts'));
const program = ts.createProgram(entryPoints, { module: ts.ModuleKind.NodeNext, strict: true });
const checker = program.getTypeChecker();

const isOurs = (node?: ts.Node) => node?.getSourceFile().fileName.startsWith(resolve('lib'));

/** Users set options; what they only read, such as events and claims, is `readonly`. */
function isOption(node: ts.Declaration) {
  return (
    isOurs(node) &&
    ts.isPropertySignature(node) &&
    node.questionToken !== undefined &&
    !(ts.getCombinedModifierFlags(node) & ts.ModifierFlags.Readonly)
  );
}

function isPublic(node: ts.Declaration) {
  return (
    isOurs(node) &&
    !(ts.getCombinedModifierFlags(node) & ts.ModifierFlags.NonPublicAccessibilityModifier) &&
    !ts.getJSDocTags(node).some((tag) => tag.tagName.text === 'internal')
  );
}

const seen = new Set<ts.Type>();
const options = new Map<string, string>();

function collectOptions(type: ts.Type) {
  if (seen.has(type)) return;
  seen.add(type);
  if (type.isUnionOrIntersection()) return type.types.forEach(collectOptions);
  if (type.flags & ts.TypeFlags.Conditional) {
    return collectOptions(checker.getBaseConstraintOfType(type) ?? type);
  }
  checker.getIndexInfosOfType(type).forEach((index) => collectOptions(index.type));
  for (const signature of [...type.getCallSignatures(), ...type.getConstructSignatures()]) {
    if (!signature.declaration || !isPublic(signature.declaration)) continue;
    signature.parameters.forEach((it) => collectOptions(checker.getTypeOfSymbol(it)));
    collectOptions(signature.getReturnType());
  }
  for (const property of type.getProperties()) {
    const node = property.declarations?.[0];
    if (!node || !isPublic(node)) continue;
    collectOptions(checker.getTypeOfSymbol(property));
    if (!isOption(node)) continue;
    const text = ts.displayPartsToString(property.getDocumentationComment(checker));
    const file = node.getSourceFile();
    const { line } = file.getLineAndCharacterOfPosition(node.getStart());
    options.set(`${relative('.', file.fileName)}:${line + 1} ${property.name}`, text);
  }
}

for (const path of entryPoints) {
  const module = checker.getSymbolAtLocation(program.getSourceFile(path)!)!;
  for (const alias of checker.getExportsOfModule(module)) {
    const symbol = alias.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(alias) : alias;
    collectOptions(checker.getTypeOfSymbol(symbol));
    collectOptions(checker.getDeclaredTypeOfSymbol(symbol));
  }
}

it('finds the options of decorators, modules, stores and the test kit, however nested', () => {
  expect([...options.keys()].map((place) => place.split(' ')[1])).toEqual(
    expect.arrayContaining(['jitter', 'maxEntries', 'drain', 'maxKeys', 'table', 'seed', 'signal']),
  );
});

it('tells the editor the default of every option', () => {
  const silent = [...options].filter(([, text]) => !/\b(Default|Required)\b/.test(text));
  expect(silent.map(([place, text]) => `${place}: ${text}`)).toEqual([]);
});
