import { createHash } from 'node:crypto';
import { ACTIONS_SCRIPT } from './actions.script.js';
import { COMMON_SCRIPT } from './common.script.js';
import { DETAIL_SCRIPT } from './detail.script.js';
import { LIST_SCRIPT } from './list.script.js';
import { MARKUP } from './markup.js';
import { STYLE } from './style.js';

// The page's parts are strings, which compilers and bundlers leave as they are and which need no files at run time.
// The scripts form one module. They write data only through `textContent` and `append`, never as HTML.
const SCRIPT = [COMMON_SCRIPT, LIST_SCRIPT, DETAIL_SCRIPT, ACTIONS_SCRIPT, 'refresh();'].join('');

const hashOf = (source: string): string => `'sha256-${createHash('sha256').update(source).digest('base64')}'`;

/** The same for everyone, with no data in it. */
export const PAGE = `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Unfinished operations</title>
<link rel="icon" href="data:,">
<style>${STYLE}</style>
</head>
<body>${MARKUP}<script type="module">${SCRIPT}</script></body>
</html>`;

/** Allows this script and this style alone. With Trusted Types, the browser refuses to parse any string as HTML. */
export const PAGE_POLICY = [
  "default-src 'none'",
  `script-src ${hashOf(SCRIPT)}`,
  `style-src ${hashOf(STYLE)}`,
  "connect-src 'self'",
  'img-src data:',
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
].join('; ');
