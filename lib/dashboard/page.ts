import { createHash } from 'node:crypto';
import { markup, script, style } from './assets.js';

const allow = (source: string): string =>
  `'sha256-${createHash('sha256').update(source).digest('base64')}'`;

/** The same for every application: no name or other text of a user is ever put in markup. */
export const PAGE = markup
  .replace('<!-- style -->', () => `<style>${style}</style>`)
  .replace('<!-- script -->', () => `<script type="module">${script}</script>`);

export const CONTENT_SECURITY_POLICY = [
  `default-src 'none'`,
  `script-src ${allow(script)}`,
  `style-src ${allow(style)}`,
  `connect-src 'self'`,
  `img-src data:`,
  `base-uri 'none'`,
  `form-action 'none'`,
  `frame-ancestors 'none'`,
  `require-trusted-types-for 'script'`,
].join('; ');
