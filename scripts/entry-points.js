import { readFileSync } from 'node:fs';

export const manifest = JSON.parse(readFileSync(new URL('../package.json', import.meta.url)));

/** What users can import. The root's `subpath` is empty. */
export const entryPoints = Object.entries(manifest.exports)
  .filter(([, targets]) => targets.import)
  .map(([path, targets]) => ({
    subpath: path.slice(2),
    specifier: manifest.name + path.slice(1),
    targets,
  }));
