// The names of the indexes are part of the stored format.

const SLOTS = 16_384;
export const SUFFIX_LENGTH = 4;
const HASH_TAG = /^[^{]*\{([^}]+)\}/;

const CRC_TABLE = Uint16Array.from({ length: 256 }, (_, byte) => {
  let crc = byte << 8;
  for (let bit = 0; bit < 8; bit++) crc = crc & 0x8000 ? (crc << 1) ^ 0x1021 : crc << 1;
  return crc;
});

/** The CRC-16 by which Redis Cluster places a key. It goes on from `crc`, the sum of the text before. */
function crc16(text: string, crc = 0): number {
  for (const byte of Buffer.from(text)) crc = ((crc << 8) & 0xffff) ^ CRC_TABLE[(crc >> 8) ^ byte]!;
  return crc;
}

const suffixOf = (count: number): string => count.toString(36).padStart(SUFFIX_LENGTH, '0');

/** The prefix of a key that reads `<prefix>::<id>`. Keys of any other form share the empty prefix. */
export function prefixOf(key: string): string {
  const colon = key.lastIndexOf(':');
  return key[colon - 1] === ':' ? key.slice(0, colon - 1) : '';
}

/**
 * Names the sorted sets that list one prefix's unfinished records. A single server has one. A sharded Redis has one
 * in each hash slot, since a script must stay within a slot.
 */
export class IndexKeys {
  /** With its suffix, a name has the form of a record's key, so whatever spares the records spares it too. */
  readonly stem: string;
  readonly single: string;
  private suffixes?: Map<number, string>;

  /** `clientPrefix` is what the client puts before each key. */
  constructor(
    readonly prefix: string,
    readonly clientPrefix: string,
  ) {
    this.stem = `${prefix}::#unfinished.record.`;
    this.single = this.stem + suffixOf(0);
  }

  inSlotOf(key: string): string {
    const stored = this.clientPrefix + key;
    const slot = crc16(HASH_TAG.exec(stored)?.[1] ?? stored) % SLOTS;
    return this.stem + (this.suffixBySlot().get(slot) ?? suffixOf(0));
  }

  /** For each slot, the lowest suffix that puts the name there. A hash tag in the prefix leaves only one slot. */
  suffixBySlot(): ReadonlyMap<number, string> {
    if (this.suffixes) return this.suffixes;
    const stem = this.clientPrefix + this.stem;
    const tag = HASH_TAG.exec(stem)?.[1];
    if (tag) return (this.suffixes = new Map([[crc16(tag) % SLOTS, suffixOf(0)]]));

    const [suffixes, stemSum] = [new Map<number, string>(), crc16(stem)];
    for (let count = 0; suffixes.size < SLOTS; count++) {
      const suffix = suffixOf(count);
      const slot = crc16(suffix, stemSum) % SLOTS;
      if (!suffixes.has(slot)) suffixes.set(slot, suffix);
    }
    return (this.suffixes = suffixes);
  }
}
