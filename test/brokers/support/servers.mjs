// Real brokers for the tests: on loopback, in a temporary folder, gone when they are stopped.
import fs from 'node:fs';
import { join } from 'node:path';
import { locate, newFolder, serve, unusedPort } from '../../support/servers.mjs';

/** The script on the path switches to the `rabbitmq` user and the system's folders. This one does not. */
const RABBITMQ = '/usr/lib/rabbitmq/bin/rabbitmq-server';

export function missingBrokers() {
  const programs = { 'rabbitmq-server': fs.existsSync(RABBITMQ) };
  for (const name of ['nats-server', 'mosquitto']) programs[name] = Boolean(locate(name));
  return Object.keys(programs).filter((name) => !programs[name]);
}

export async function startRabbitMq() {
  const [folder, port, epmdPort] = [newFolder(), await unusedPort(), await unusedPort()];
  const epmd = await serve('epmd', ['-d', '-address', '127.0.0.1', '-port', epmdPort], {
    folder: newFolder(),
    readyText: 'epmd running',
    signal: 'SIGKILL',
  });
  fs.writeFileSync(join(folder, 'rabbitmq.conf'), `listeners.tcp.1 = 127.0.0.1:${port}\n`);
  const env = {
    PATH: process.env.PATH,
    HOME: folder,
    LANG: 'C.UTF-8',
    ERL_EPMD_ADDRESS: '127.0.0.1',
    ERL_EPMD_PORT: epmdPort,
    RABBITMQ_NODENAME: 'test@localhost',
    // A node that starts with its name listens only where it is told to, and starts no epmd of its own.
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS:
      '-sname test@localhost -start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +S 1 +sbwt none',
    RABBITMQ_CONF_ENV_FILE: join(folder, 'rabbitmq-env.conf'),
    RABBITMQ_CONFIG_FILE: join(folder, 'rabbitmq.conf'),
    RABBITMQ_ADVANCED_CONFIG_FILE: join(folder, 'advanced.config'),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, 'plugins'),
    RABBITMQ_MNESIA_BASE: join(folder, 'data'),
    RABBITMQ_LOG_BASE: join(folder, 'log'),
    // With this, the script becomes the Erlang process, so that one signal ends it.
    RUNNING_UNDER_SYSTEMD: 'true',
  };
  const server = await serve(RABBITMQ, [], { folder, env, readyText: 'completed with', signal: 'SIGKILL' });
  return { url: `amqp://127.0.0.1:${port}`, stop: () => server.stop().then(epmd.stop) };
}

export async function startNats() {
  const port = await unusedPort();
  const server = await serve('nats-server', ['--addr', '127.0.0.1', '--port', port], {
    folder: newFolder(),
    readyText: 'Server is ready',
    signal: 'SIGKILL',
  });
  return { ...server, url: `nats://127.0.0.1:${port}` };
}

export async function startMosquitto() {
  const [folder, port] = [newFolder(), await unusedPort()];
  const config = `listener ${port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n`;
  fs.writeFileSync(join(folder, 'mosquitto.conf'), config);
  const server = await serve('mosquitto', ['-c', 'mosquitto.conf'], {
    folder,
    readyText: ' running',
    signal: 'SIGKILL',
  });
  return { ...server, url: `mqtt://127.0.0.1:${port}` };
}
