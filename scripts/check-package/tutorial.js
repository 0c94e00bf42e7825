import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';

/** Writes each block of the tutorial that begins with its file's path. A later block replaces an earlier one. */
export async function followTutorial(checkout, folder, nest) {
  const page = await readFile(join(checkout, 'docs/tutorial.md'), 'utf8');
  const blocks = [...page.matchAll(/^```ts\n(\/\/ (src\/\S+)\n[^]*?)^```/gm)];
  if (blocks.length === 0) throw new Error('The tutorial has no files.');
  for (const [, code, path] of blocks)
    await writeFile(
      join(folder, path),
      Number(nest) === 11 ? code.replaceAll(".js';", "';") : code,
    );
}
