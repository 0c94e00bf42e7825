// Compares the built declarations with the committed report. With --write, refreshes the report.
import { spawnSync } from 'node:child_process';
import { mkdir, writeFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { Extractor, ExtractorConfig } from '@microsoft/api-extractor';
import { entryPoints, manifest } from './entry-points.js';

const REPORT = `${manifest.name}.api.md`;
const scratch = resolve('reports/api');
const entry = `${scratch}/index.d.ts`;

// API Extractor reads one entry point, so each subpath becomes a namespace of the root.
const lines = entryPoints.map(({ subpath, targets }) => {
  const as = subpath ? ` as ${subpath}` : '';
  return `export *${as} from '../.${targets.import.default}';\n`;
});
await mkdir(scratch, { recursive: true });
await writeFile(entry, lines.join(''));

const config = ExtractorConfig.prepare({
  packageJsonFullPath: resolve('package.json'),
  configObject: {
    projectFolder: resolve('.'),
    mainEntryPointFilePath: entry,
    newlineKind: 'lf',
    compiler: {
      overrideTsconfig: {
        compilerOptions: { module: 'NodeNext', strict: true, skipLibCheck: true, types: ['node'] },
        files: [entry],
      },
    },
    apiReport: {
      enabled: true,
      reportFolder: resolve('.'),
      reportTempFolder: scratch,
      // Types that users can reach but not name are as permanent as the rest.
      includeForgottenExports: true,
    },
    messages: {
      compilerMessageReporting: { default: { logLevel: 'error' } },
      extractorMessageReporting: { default: { logLevel: 'none' } },
      tsdocMessageReporting: { default: { logLevel: 'none' } },
    },
  },
});

const localBuild = process.argv.includes('--write');
const { succeeded, apiReportChanged } = Extractor.invoke(config, {
  localBuild,
  messageCallback: (message) => (message.handled = message.logLevel !== 'error'),
});
if (apiReportChanged && !localBuild) {
  spawnSync('git', ['--no-pager', 'diff', '--no-index', REPORT, `${scratch}/${REPORT}`], {
    stdio: 'inherit',
  });
  console.error(`The public API has changed. If that is meant, run: npm run api`);
}
if (succeeded) console.log(`${REPORT} is up to date.`);
else process.exitCode = 1;
