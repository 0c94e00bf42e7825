import { readdirSync } from 'node:fs';
import js from '@eslint/js';
import { createTypeScriptImportResolver } from 'eslint-import-resolver-typescript';
import { importX } from 'eslint-plugin-import-x';
import { defineConfig, globalIgnores } from 'eslint/config';
import globals from 'globals';
import tseslint from 'typescript-eslint';

/** The rooms of `lib/`, each with what it may import from the others. Type imports count too. */
const PUBLIC = ['util', 'core/index.ts', 'context/index.ts', 'classify', 'support'];
const FOR_POLICIES = ['util', 'classify', 'support', 'identity', 'fleet', 'contract/index.ts'];
const BELOW_PIPELINE = ['core', 'context', 'contract', ...FOR_POLICIES, 'policies'];
const MAY_IMPORT = {
  util: [],
  core: ['util'],
  classify: ['util', 'core/index.ts'],
  support: ['util', 'core/index.ts', 'classify'],
  context: ['util', 'core', 'classify', 'support'],
  identity: PUBLIC,
  fleet: PUBLIC,
  contract: [...PUBLIC, 'identity'],
  ...Object.fromEntries(
    readdirSync(`${import.meta.dirname}/lib/policies`).map((name) => [
      `policies/${name}`,
      FOR_POLICIES,
    ]),
  ),
  consumers: BELOW_PIPELINE,
  overload: BELOW_PIPELINE,
  pipeline: [...BELOW_PIPELINE, 'consumers', 'overload'],
  nest: [...BELOW_PIPELINE, 'consumers', 'overload', 'pipeline'],
};
const zones = Object.entries(MAY_IMPORT).map(([room, others]) => ({
  target: `./lib/${room}`,
  from: './lib',
  except: [room, ...others].map((path) => `./${path}`),
  message: `See "Layout" in docs/architecture.md.`,
}));

export default defineConfig(
  globalIgnores(['**/dist', 'coverage', 'reports']),
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ['**/*.ts'],
    extends: [tseslint.configs.recommended],
    rules: { '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_' }] },
  },
  {
    files: ['lib/**/*.ts', 'sample/src/**/*.ts'],
    extends: [tseslint.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    plugins: { 'import-x': importX },
    settings: {
      'import-x/extensions': ['.ts'],
      'import-x/parsers': { '@typescript-eslint/parser': ['.ts'] },
      'import-x/resolver-next': [createTypeScriptImportResolver()],
    },
    rules: {
      'import-x/no-restricted-paths': ['error', { zones, basePath: import.meta.dirname }],
      'import-x/no-cycle': ['error', { ignoreExternal: true }],
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/no-extraneous-class': ['error', { allowWithDecorator: true }],
      '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_' }],
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
      // Whatever a user's method throws is passed on as it is.
      '@typescript-eslint/only-throw-error': ['error', { allowThrowingUnknown: true }],
      '@typescript-eslint/prefer-promise-reject-errors': ['error', { allowThrowingUnknown: true }],
    },
  },
  {
    // Every call runs these, and V8 finds an object truthy five times slower than it compares one.
    files: ['lib/core/{admission,call,chain,invocation,key,run,scope}.ts'],
    rules: {
      '@typescript-eslint/strict-boolean-expressions': [
        'error',
        { allowNullableObject: false, allowNullableBoolean: true, allowNullableNumber: true },
      ],
    },
  },
  {
    files: ['lib/**/*.ts'],
    ignores: ['lib/nest/internals/**'],
    rules: {
      'no-restricted-imports': [
        'error',
        { patterns: [{ regex: '^@nestjs/[^/]+/', message: 'Put it in lib/nest/internals.' }] },
      ],
    },
  },
  { files: ['test/**/*.ts'], rules: { '@typescript-eslint/no-explicit-any': 'off' } },
);
