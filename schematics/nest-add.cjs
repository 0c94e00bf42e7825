const { posix } = require('node:path');
const { SourceFile, ts } = require('./source-file.cjs');

const PACKAGE = 'nestjs-ballast';
const TERMINUS = '@nestjs/terminus';
const ROOT = { name: 'ResilienceModule', source: PACKAGE, code: 'ResilienceModule.forRoot()' };
const HEALTH = {
  name: 'ResilienceHealthModule',
  source: `${PACKAGE}/health`,
  code: 'ResilienceHealthModule.forRoot()',
};

function sourcesIn(tree, folder) {
  const paths = [];
  tree.getDir(folder).visit((path) => {
    if (/(?<![.-](spec|test|d))\.ts$/.test(path) && !path.includes('/node_modules/'))
      paths.push(path);
  });
  return paths.map((path) => new SourceFile(tree, path));
}

/** The file, and the object given to `@Module`, of the class that the application is made from. */
function findRootModule(main, creation, sources) {
  const [argument] = creation.arguments;
  const name = argument && ts.isIdentifier(argument) ? argument.text : 'AppModule';
  const relative = main.sourceOf(name);
  const path =
    relative?.startsWith('.') &&
    posix.join(posix.dirname(main.path), `${relative.replace(/\.[jt]s$/, '')}.ts`);
  const found = sources
    .filter((file) => !path || file.path === path)
    .flatMap((file) => file.calls(/^Module$/).map((call) => ({ file, call })))
    .filter(({ call }) => call.parent.parent.name?.text === name);
  const metadata = found.length === 1 && found[0].call.arguments[0];
  return metadata && ts.isObjectLiteralExpression(metadata)
    ? { file: found[0].file, metadata }
    : undefined;
}

/** False if the modules could not be added with certainty. */
function addModules({ file, metadata }, modules) {
  if (
    metadata.properties.some(ts.isSpreadAssignment) ||
    modules.some(({ name, source }) => (file.sourceOf(name) ?? source) !== source)
  )
    return false;
  const imports = metadata.properties.find(({ name }) => name.text === 'imports');
  const list = imports?.initializer;
  if (imports && !(list && ts.isArrayLiteralExpression(list))) return false;
  const code = modules.map((it) => it.code).join(', ');
  if (list) file.prepend(list, code);
  else file.prepend(metadata, `imports: [${code}]`);
  for (const { name, source } of modules) file.addImport(name, source);
  return true;
}

function addShutdownHooks(main, creation) {
  const declaration = ts.isAwaitExpression(creation.parent) && creation.parent.parent;
  if (!declaration || !ts.isVariableDeclaration(declaration) || !ts.isIdentifier(declaration.name))
    return false;
  main.addStatementAfter(
    declaration.parent.parent,
    `${declaration.name.text}.enableShutdownHooks()`,
  );
  return true;
}

/** Its major version is Nest's. False if the project has it already. */
function addTerminus(tree) {
  const text = tree.read('package.json').toString();
  const manifest = JSON.parse(text);
  if (manifest.dependencies?.[TERMINUS] ?? manifest.devDependencies?.[TERMINUS]) return false;
  const major = /\d+/.exec(manifest.dependencies?.['@nestjs/core'])?.[0] ?? '12';
  const entries = Object.entries({ ...manifest.dependencies, [TERMINUS]: `^${major}.0.0` });
  manifest.dependencies = Object.fromEntries(entries.sort(([a], [b]) => a.localeCompare(b, 'en')));
  tree.overwrite(
    'package.json',
    `${JSON.stringify(manifest, null, /^[ \t]+/m.exec(text)?.[0] ?? 2)}\n`,
  );
  return true;
}

function install(tree, context) {
  const locks = { 'pnpm-lock.yaml': 'pnpm', 'yarn.lock': 'yarn', 'bun.lock': 'bun' };
  const packageManager = Object.entries(locks).find(([lock]) => tree.exists(lock))?.[1] ?? 'npm';
  const options = { command: 'install', quiet: true, hideOutput: true, packageManager };
  context.addTask({ toConfiguration: () => ({ name: 'node-package', options }) });
}

exports.nestAdd = function nestAdd({ sourceRoot = 'src', health = false, skipInstall = false }) {
  return (tree, context) => {
    const byHand = (step) => context.logger.warn(`To do by hand: ${step}`);
    const sources = sourcesIn(tree, sourceRoot);
    const isCalled = (pattern) => sources.some((file) => file.calls(pattern).length > 0);
    const creations = sources.flatMap((main) =>
      main.calls(/^NestFactory\.create\w*$/).map((creation) => ({ main, creation })),
    );
    const inMain = creations.filter(({ main }) => main.path.endsWith('/main.ts'));
    const candidates = inMain.length > 0 ? inMain : creations;
    const { main, creation } = candidates.length === 1 ? candidates[0] : {};

    const wanted = health ? [ROOT, HEALTH] : [ROOT];
    const isImported = ({ name, source }) =>
      sources.some(
        (file) =>
          file.sourceOf(name) === source && file.calls(new RegExp(`^${name}\\.forRoot`)).length > 0,
      );
    const missing = wanted.filter((it) => !isImported(it));
    const root = main && findRootModule(main, creation, sources);
    if (missing.length > 0 && !(root && addModules(root, missing))) {
      for (const { code, source } of missing)
        byHand(`add ${code}, from '${source}', to the imports of your root module.`);
    }
    if (!isCalled(/\.enableShutdownHooks$/) && !(main && addShutdownHooks(main, creation))) {
      byHand('call app.enableShutdownHooks() before app.listen().');
    }
    for (const file of sources) file.save();
    if (health && addTerminus(tree) && !skipInstall) install(tree, context);
    context.logger.info('Next, put @Resilience() on a method that calls a dependency.');
    return tree;
  };
};
