export const STYLE = /* CSS */ `
:root {
  color-scheme: light dark;
  --page: light-dark(#f5f6f8, #111418);
  --card: light-dark(#fff, #1a1e24);
  --text: light-dark(#1a2029, #e6e9ee);
  --muted: light-dark(#586272, #9da7b5);
  --line: light-dark(#dde1e7, #323944);
  --outline: light-dark(#b9c0cb, #525c6b);
  --accent: light-dark(#2453c9, #8fb0ff);
  --good: light-dark(#17693a, #6fd399);
  --warn: light-dark(#855000, #f0b95c);
  --bad: light-dark(#b3261e, #ff9a91);
}
.busy { --tone: var(--accent); }
.good, .success { --tone: var(--good); }
.warn { --tone: var(--warn); }
.bad, .error { --tone: var(--bad); }

* { box-sizing: border-box; margin: 0; min-width: 0; }
[hidden], p:empty, ul:empty, .buttons:empty { display: none !important; }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 1px; }
body {
  max-width: 80rem;
  margin: auto;
  padding: 0 1.5rem 2rem;
  background: var(--page);
  color: var(--text);
  font: 0.9375rem/1.45 system-ui, 'Liberation Sans', sans-serif;
  overflow-wrap: anywhere;
}
header { display: flex; justify-content: space-between; align-items: center; gap: 1rem; padding: 1.25rem 0; }
h1 { font-size: 1.25rem; }
h2, h2.code { font-size: 1.0625rem; }
h3 { margin-bottom: 0.5rem; font-size: 0.875rem; }
a { color: var(--accent); }

.card { border: 1px solid var(--line); border-radius: 8px; background: var(--card); }
.code { font: 0.8125rem/1.5 ui-monospace, Menlo, Consolas, monospace; }
strong.code, h2.code { font-weight: 700; }
.hint { color: var(--muted); font-size: 0.8125rem; }
.empty { padding: 2.5rem 1rem; color: var(--muted); text-align: center; }
.error, .success, .badge { background: color-mix(in srgb, var(--tone) 11%, var(--card)); color: var(--tone); }
.error, .success { padding: 0.5rem 0.75rem; border-radius: 6px; font-size: 0.875rem; }
.badge { padding: 0.0625rem 0.5rem; border-radius: 1rem; font-size: 0.75rem; font-weight: 600; white-space: nowrap; }
.badges, .buttons, .title { display: flex; flex-wrap: wrap; align-items: center; gap: 0.25rem 0.5rem; }

label { display: grid; gap: 0.25rem; color: var(--muted); font-size: 0.8125rem; }
button, input, select, textarea {
  min-height: 2.375rem;
  padding: 0.375rem 0.625rem;
  border-radius: 6px;
  border: 1px solid var(--outline);
  background: var(--card);
  color: var(--text);
}
button, input, select { font: inherit; font-size: 0.875rem; }
::placeholder { color: var(--muted); }
textarea { resize: vertical; }
button { flex: none; padding-inline: 0.875rem; font-weight: 600; cursor: pointer; }
button:hover { border-color: currentColor; }
button:disabled { opacity: 0.6; cursor: progress; }
button.primary { border-color: var(--accent); background: var(--accent); color: var(--card); }
button.danger { color: var(--bad); }

main { display: grid; grid-template-columns: 1fr 1fr; align-items: start; gap: 1rem 1.5rem; }
#notice { grid-column: 1 / -1; }
#list, #sign-in, #confirmation, #answer, article { display: grid; gap: 1rem; }
#sign-in { max-width: 26rem; margin: 3rem auto; padding: 1.5rem; }
#filter { display: grid; grid-template-columns: 2fr 1fr 1fr; gap: 0.5rem; }
#records { padding: 0; overflow: hidden; list-style: none; }
#records li + li { border-top: 1px solid var(--line); }
.row {
  display: grid;
  gap: 0.125rem;
  padding: 0.75rem 1rem;
  color: inherit;
  text-decoration: none;
  outline-offset: -2px;
}
.clipped { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.row > .title { justify-content: space-between; }
.row:hover, .row[aria-current='true'] { background: color-mix(in srgb, var(--accent) 6%, var(--card)); }
.row[aria-current='true'] { box-shadow: inset 3px 0 var(--accent); }

#detail { position: sticky; top: 1rem; max-height: calc(100vh - 2rem); padding: 1.25rem; overflow: auto; }
#back { display: none; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0.25rem 1.25rem; font-size: 0.875rem; }
dt { color: var(--muted); }
pre { padding: 0.625rem 0.75rem; border-radius: 6px; background: var(--page); white-space: pre-wrap; }
summary { width: fit-content; color: var(--accent); font-size: 0.8125rem; cursor: pointer; }
.key { color: var(--text); user-select: all; }
.timeline { padding: 0 0 0 0.3125rem; list-style: none; font-size: 0.875rem; }
.timeline li { position: relative; display: grid; gap: 0.25rem; padding: 0 0 1rem 1.125rem; }
.timeline li:last-child { padding-bottom: 0; }
.timeline li::before, .timeline li:not(:last-child)::after { content: ''; position: absolute; }
.timeline li::before { top: 0.3125rem; left: -0.3125rem; padding: 0.3125rem; border-radius: 50%; background: var(--tone); }
.timeline li::after { inset: 1.1875rem auto -0.0625rem -1px; width: 2px; background: var(--line); }

dialog {
  width: 30rem;
  margin: auto;
  padding: 1.5rem;
  border: 1px solid var(--line);
  border-radius: 10px;
  background: var(--card);
  color: inherit;
}
dialog::backdrop { background: rgb(10 14 20 / 55%); }
dialog .buttons { justify-content: end; }
fieldset { padding: 0; border: 0; }

/* A narrow screen shows the list or the selected operation, not both. */
@media (max-width: 52rem) {
  body { padding-inline: 0.75rem; }
  h1 { font-size: 1.0625rem; }
  .buttons button { flex: 1; padding-inline: 0.25rem; white-space: nowrap; }
  main { grid-template-columns: 1fr; }
  main.has-selection #list, main:not(.has-selection) #detail { display: none; }
  #filter { grid-template-columns: 1fr 1fr; }
  #filter .wide { grid-column: 1 / -1; }
  #detail { position: static; max-height: none; padding: 1rem; }
  #back { display: inline-block; margin-bottom: 1rem; }
  button, input, select { min-height: 2.75rem; }
  input, select, textarea.code { font-size: 1rem; }
}
`;
