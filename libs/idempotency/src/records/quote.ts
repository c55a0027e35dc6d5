const NEEDS_NO_ESCAPE = /^[ !#-[\]-~]*$/;

/** `JSON.stringify` for a string. Each request has dozens of short ones, for which the built-in is slow to start. */
export function quote(text: string): string {
  return NEEDS_NO_ESCAPE.test(text) ? `"${text}"` : JSON.stringify(text);
}
