// A scripted Kafka broker: one node, one partition for each topic, one member for each group. It speaks the oldest
// version of each request that kafkajs accepts, and has none of a real cluster's rebalances or failures.
import { once } from 'node:events';
import { createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import Decoder from 'kafkajs/src/protocol/decoder.js';
import Encoder from 'kafkajs/src/protocol/encoder.js';

const OK = 0;
const NODE = 0;
const PARTITION = 0;
const EARLIEST = -2;
const RECORD_COUNT_AT = 57;

const struct = () => new Encoder();
const partition = () => struct().writeInt32(PARTITION);

/** Reads `topics => topic [partitions]`, and writes the same shape with what `answer` makes of each partition. */
function forEachTopic(request, answer) {
  return request.readArray(() => {
    const topic = request.readString();
    const partitions = request.readArray(() => (request.readInt32(), answer(topic)));
    return struct().writeString(topic).writeArray(partitions);
  });
}

export async function startKafka() {
  const logs = new Map();
  const commits = new Map();
  const logOf = (topic) => logs.get(topic) ?? logs.set(topic, { end: 0, batches: [] }).get(topic);
  const address = () => struct().writeInt32(NODE).writeString('127.0.0.1').writeInt32(listener.address().port);

  function produce(request) {
    request.readString(); // transactional id
    request.forward(2 + 4); // acks, timeout
    const topics = forEachTopic(request, (topic) => {
      const [log, bytes] = [logOf(topic), Buffer.from(request.readBytes())];
      const start = log.end;
      bytes.writeBigInt64BE(BigInt(start));
      log.end += bytes.readInt32BE(RECORD_COUNT_AT);
      log.batches.push({ end: log.end, bytes });
      return partition().writeInt16(OK).writeInt64(start).writeInt64(-1);
    });
    return struct().writeArray(topics).writeInt32(0);
  }

  async function fetch(request) {
    await sleep(20);
    request.forward(4 * 4 + 1); // replica, wait, fewest and most bytes, isolation
    const topics = forEachTopic(request, (topic) => {
      const [{ end, batches }, offset] = [logOf(topic), Number(request.readInt64()), request.readInt32()];
      const records = Buffer.concat(batches.filter((batch) => batch.end > offset).map((batch) => batch.bytes));
      return partition().writeInt16(OK).writeInt64(end).writeInt64(end).writeArray([]).writeBytes(records);
    });
    return struct().writeInt32(0).writeArray(topics);
  }

  function listOffsets(request) {
    request.readInt32(); // replica
    const topics = forEachTopic(request, (topic) => {
      const offset = Number(request.readInt64()) === EARLIEST ? 0 : logOf(topic).end;
      return partition().writeInt16(OK).writeInt64(-1).writeInt64(offset);
    });
    return struct().writeArray(topics);
  }

  function metadata(request) {
    const leader = partition().writeInt32(NODE).writeArray([NODE], 'int32').writeArray([NODE], 'int32');
    const partitions = [struct().writeInt16(OK).writeEncoder(leader)];
    const asked = request.readArray(() => request.readString());
    const names = asked.length > 0 ? asked : [...logs.keys()];
    const topics = names.map((name) => struct().writeInt16(OK).writeString(name).writeArray(partitions));
    return struct().writeArray([address()]).writeArray(topics);
  }

  function offsetCommit(request) {
    const [group] = [request.readString(), request.readInt32(), request.readString(), request.readInt64()];
    const topics = forEachTopic(request, (topic) => {
      commits.set(`${group} ${topic}`, Number(request.readInt64()));
      request.readString(); // metadata
      return partition().writeInt16(OK);
    });
    return struct().writeArray(topics);
  }

  function offsetFetch(request) {
    const group = request.readString();
    const offsetOf = (topic) => commits.get(`${group} ${topic}`) ?? -1;
    return struct().writeArray(
      forEachTopic(request, (topic) => partition().writeInt64(offsetOf(topic)).writeString('').writeInt16(OK)),
    );
  }

  function joinGroup(request) {
    const [member] = [request.readString(), request.readInt32(), request.readString(), request.readString()];
    const [[protocol, subscription]] = request.readArray(() => [request.readString(), request.readBytes()]);
    const members = [struct().writeString(member).writeBytes(subscription)];
    const generation = struct().writeInt16(OK).writeInt32(1).writeString(protocol);
    return generation.writeString(member).writeString(member).writeArray(members);
  }

  function syncGroup(request) {
    request.readString(); // group
    request.readInt32(); // generation
    request.readString(); // member
    const [[, assignment]] = request.readArray(() => [request.readString(), request.readBytes()]);
    return struct().writeInt16(OK).writeBytes(assignment);
  }

  function apiVersions() {
    const versions = Object.entries(apis).map(([key, [version]]) =>
      struct().writeInt16(Number(key)).writeInt16(version).writeInt16(version),
    );
    return struct().writeInt16(OK).writeArray(versions).writeInt32(0);
  }

  const agree = () => struct().writeInt16(OK);
  const apis = {
    0: [3, produce],
    1: [4, fetch],
    2: [1, listOffsets],
    3: [0, metadata],
    8: [2, offsetCommit],
    9: [1, offsetFetch],
    10: [0, () => agree().writeEncoder(address())], // FindCoordinator
    11: [0, joinGroup],
    12: [0, agree], // Heartbeat
    13: [0, agree], // LeaveGroup
    14: [0, syncGroup],
    18: [2, apiVersions],
  };

  async function answer(socket, frame) {
    const request = new Decoder(frame);
    const [key, , correlationId] = [request.readInt16(), request.readInt16(), request.readInt32()];
    request.readString(); // client
    const response = struct()
      .writeInt32(correlationId)
      .writeEncoder(await apis[key][1](request));
    socket.write(struct().writeBytes(response.buffer).buffer);
  }

  const sockets = new Set();
  const listener = createServer({ noDelay: true }, (socket) => {
    let unread = Buffer.alloc(0);
    sockets.add(socket.on('error', () => {}));
    socket.on('data', (bytes) => {
      unread = Buffer.concat([unread, bytes]);
      while (unread.length >= 4 && unread.length >= 4 + unread.readInt32BE()) {
        const end = 4 + unread.readInt32BE();
        void answer(socket, unread.subarray(4, end));
        unread = unread.subarray(end);
      }
    });
  });
  await once(listener.listen(0, '127.0.0.1'), 'listening');

  return {
    address: `127.0.0.1:${listener.address().port}`,
    /** The offset at which a group would go on after a restart. */
    committed: (group, topic) => commits.get(`${group} ${topic}`) ?? 0,
    stop() {
      for (const socket of sockets) socket.destroy();
      listener.close();
    },
  };
}
