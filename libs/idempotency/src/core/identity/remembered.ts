const MAX_TEXTS = 1000;
const MAX_LENGTH = 128;

/**
 * Remembers what a pure function gives for each text. Requests bring the same few routes, hosts and names of headers and
 * fields again and again. But clients choose those texts, so only a limited number of short ones is kept.
 */
export function remembered<Result extends string | boolean>(
  compute: (text: string) => Result,
): (text: string) => Result {
  const results = new Map<string, Result>();
  return (text) => {
    const known = results.get(text);
    if (known !== undefined) return known;
    const result = compute(text);
    if (results.size === MAX_TEXTS) results.clear();
    if (text.length <= MAX_LENGTH) results.set(text, result);
    return result;
  };
}
