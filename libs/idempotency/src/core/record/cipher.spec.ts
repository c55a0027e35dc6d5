import { createDecipheriv, createHmac } from 'node:crypto';
import { expect, it } from 'vitest';
import { encrypt } from './cipher.js';

const SECRET = Buffer.alloc(32, 7);

it('gives each text a nonce of its own, and writes it as the stored format says', () => {
  const nonces = new Set();
  for (let count = 0; count < 1000; count++) {
    const place = `place ${count}`;
    const bytes = Buffer.from(encrypt(SECRET, place, 'café'), 'base64');
    const nonce = bytes.subarray(0, 12);
    const key = createHmac('sha256', SECRET).update(place).digest();
    const decipher = createDecipheriv('aes-256-gcm', key, nonce).setAuthTag(bytes.subarray(-16));
    expect(Buffer.concat([decipher.update(bytes.subarray(12, -16)), decipher.final()]).toString()).toBe('café');
    nonces.add(nonce.toString('hex'));
  }
  expect(nonces.size).toBe(1000);
});
