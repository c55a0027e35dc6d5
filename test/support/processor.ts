import { once } from 'node:events';
import { createServer } from 'node:http';
import { onTestFinished } from 'vitest';

/** A card processor on loopback. `troubles` are what the next requests meet: a status, or `silence` after charging. */
export async function startProcessor() {
  const processor = { charges: 0, troubles: [] as (number | 'silence')[], port: 0, url: '' };
  const server = createServer((request, response) => {
    request.resume().on('end', () => {
      const trouble = processor.troubles.shift();
      if (request.method !== 'GET' && typeof trouble !== 'number') processor.charges++;
      if (trouble === 'silence') return;
      response.writeHead(trouble ?? 200, { 'content-type': 'application/json' });
      response.end(JSON.stringify(trouble ? { error: { type: 'api_error' } } : { id: `ch_${processor.charges}` }));
    });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.closeAllConnections();
    server.close();
  });
  const { port } = server.address() as { port: number };
  return Object.assign(processor, { port, url: `http://127.0.0.1:${port}` });
}
