// The encryption of one entry of a record, for the `encryption` option.
import { createCipheriv, createDecipheriv, createHmac, randomBytes } from 'node:crypto';

const ALGORITHM = 'aes-256-gcm';
const KEY_BYTES = 32;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
const NONCES_PER_DRAW = 256;

/** Holds a key until a cipher has copied it. It is no part of the pool that Node's small buffers share. */
const derivedKey = Buffer.alloc(KEY_BYTES);
let unusedNonces = Buffer.alloc(0);

/**
 * Each place in each record gets a key of its own. That binds a text to its place, and keeps a busy store far from
 * the number of random nonces that one GCM key can safely take.
 */
function keyFor(secret: Buffer, place: string): Buffer {
  // A digest as a buffer would get memory of its own, which takes longer than the way through text.
  derivedKey.write(createHmac('sha256', secret).update(place).digest('binary'), 'binary');
  return derivedKey;
}

/** A call for a few random bytes costs as much as one for thousands, so nonces are drawn many at a time. */
function newNonce(): Buffer {
  if (unusedNonces.length === 0) unusedNonces = randomBytes(NONCES_PER_DRAW * NONCE_BYTES);
  const nonce = unusedNonces.subarray(0, NONCE_BYTES);
  unusedNonces = unusedNonces.subarray(NONCE_BYTES);
  return nonce;
}

export function encrypt(secret: Buffer, place: string, text: string): string {
  const nonce = newNonce();
  const cipher = createCipheriv(ALGORITHM, keyFor(secret, place), nonce);
  return Buffer.concat([nonce, cipher.update(text), cipher.final(), cipher.getAuthTag()]).toString('base64');
}

/** Throws unless one of the secrets encrypted the text for this place. */
export function decrypt(secrets: readonly Buffer[], place: string, sealed: string): string {
  const bytes = Buffer.from(sealed, 'base64');
  for (const secret of secrets) {
    const nonce = bytes.subarray(0, NONCE_BYTES);
    const decipher = createDecipheriv(ALGORITHM, keyFor(secret, place), nonce, { authTagLength: TAG_BYTES });
    decipher.setAuthTag(bytes.subarray(-TAG_BYTES));
    const text = decipher.update(bytes.subarray(NONCE_BYTES, -TAG_BYTES));
    try {
      decipher.final();
      return text.toString();
    } catch {
      // The tag does not fit, so the text was encrypted with another secret, or has been tampered with.
      continue;
    }
  }
  throw new Error('none of the keys in the "encryption" option opens it');
}
