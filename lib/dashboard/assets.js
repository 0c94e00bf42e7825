// The files of ./client as text. This module is not shipped: the build runs it and writes its
// exports into dist as string literals, which no bundler, minifier or coverage tool alters.
import { readdirSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';

const ts = createRequire(import.meta.url)('typescript');
const client = new URL('./client/', import.meta.url);

// Browsers hash an inline script or style after turning CRLF into LF.
const read = (file) => readFileSync(new URL(file, client), 'utf8').replaceAll('\r\n', '\n');

function compile(file) {
  const compilerOptions = { target: 'ES2022', module: 'CommonJS', newLine: 'lf' };
  const { outputText } = ts.transpileModule(read(file), { compilerOptions });
  return `'./${file.replace(/ts$/, 'js')}': (exports) => {\n${outputText}}`;
}

const modules = readdirSync(client).filter((file) => file.endsWith('.ts'));

export const markup = read('index.html');
export const style = read('style.css');
export const script = `
const modules = {\n${modules.sort().map(compile).join(',\n')}};
const loaded = {};
function require(name) {
  if (!loaded[name]) modules[name]((loaded[name] = {}));
  return loaded[name];
}
require('./main.js');
`;
