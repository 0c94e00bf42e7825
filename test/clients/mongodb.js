import { setTimeout as delay } from 'node:timers/promises';
import mongoose from 'mongoose';
import { startMongodb } from '../support/servers/mongodb-server.js';
import { MARK, networkFaults, TIMEOUT_MS } from './faults.js';

const schema = new mongoose.Schema(
  { note: { type: String, required: true } },
  { autoCreate: false, autoIndex: false },
);

async function connect({ url }, { timeout } = {}) {
  const options = {
    retryWrites: false,
    socketTimeoutMS: timeout,
    serverSelectionTimeoutMS: 2 * TIMEOUT_MS,
  };
  const connection = await mongoose.createConnection(url, options).asPromise();
  return connection.model('Item', schema);
}

export async function scenes(onEnd) {
  const server = await startMongodb();
  onEnd(server.stop);
  const Item = await connect(server);
  const admin = Item.db.getClient().db('admin');
  await admin.command({
    replSetInitiate: { _id: 'test', members: [{ _id: 0, host: `127.0.0.1:${server.port}` }] },
  });
  while (!(await admin.command({ hello: 1 })).isWritablePrimary) await delay(100);
  const { _id } = await Item.create({ note: 'taken' });

  const Mongoose = {
    ...networkFaults(server, async (...to) => (await connect(...to)).create({ note: MARK })),
    'bad input': () => Item.create({}),
    duplicate: () => Item.create({ _id, note: 'again' }),
    // Its transactions meet in a write conflict.
    async deadlock() {
      for (const note of ['first', 'second']) {
        const session = await Item.startSession();
        session.startTransaction();
        await Item.updateOne({ _id }, { note }, { session });
      }
    },
  };
  const others = {
    'Mongoose is given a bad id': () => Item.findById('abc'),
    'Mongoose finds nothing': () => Item.findOne({ note: 'none' }).orFail(),
    async 'Mongoose inserts many, and one is a duplicate'() {
      const twin = { _id: new mongoose.Types.ObjectId(), note: 'twin' };
      await Item.insertMany([twin, twin]);
    },
    async "Mongoose's write concern times out"() {
      const writeConcernError = {
        code: 64,
        codeName: 'WriteConcernFailed',
        errmsg: 'waiting for replication timed out',
      };
      const data = { failCommands: ['insert'], writeConcernError };
      await admin.command({ configureFailPoint: 'failCommand', mode: { times: 1 }, data });
      await Item.create({ note: MARK });
    },
  };
  return { Mongoose, others };
}
