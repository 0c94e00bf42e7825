import { execFile } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { beforeAll, expect, it } from '@jest/globals';
import { describeWith } from '../support/requires.js';
import { mariadbProgram } from '../support/servers/mariadb-server.js';
import { mongodbProgram } from '../support/servers/mongodb-server.js';
import { postgresProgram } from '../support/servers/postgres-server.js';
import { redisProgram } from '../support/servers/redis-server.js';

const HTTP = ['Stripe', 'OpenAI', 'Anthropic', 'AWS SDK', 'axios', 'got', 'undici'];
const POSTGRES = ['pg', 'Knex', 'Prisma', 'Drizzle', 'TypeORM', 'MikroORM'];
const MYSQL = ['mysql2', 'mariadb'];
const REDIS_AND_MAIL = ['ioredis', 'node-redis', 'nodemailer'];
const ALL = [...HTTP, ...POSTGRES, ...MYSQL, 'Mongoose', ...REDIS_AND_MAIL];
const GROUPS = { all: ALL, HTTP, PostgreSQL: POSTGRES, MySQL: MYSQL };

/** The manual's table is what is expected: a verdict for each client and fault. */
function documented() {
  const section = readFileSync('docs/errors.md', 'utf8')
    .split('## Real clients')[1]
    .split('\n## ')[0];
  const rows = section.split('\n').filter((line) => /^\| `/.test(line));
  const verdicts: Record<string, Record<string, string>> = {};
  for (const row of rows) {
    const [fault, , clients, kind, outcome] = row
      .split('|')
      .slice(1)
      .map((it) => it.trim().replaceAll('`', ''));
    for (const client of clients.split(', ').flatMap((name) => GROUPS[name] ?? name)) {
      (verdicts[client] ??= {})[fault] = kind + { known: '', unknown: '?' }[outcome];
    }
  }
  return verdicts;
}

const families = {
  http: {
    clients: HTTP,
    others: {
      'Stripe is refused after a lost answer': 'transient?',
      'AWS is refused after a lost answer': 'transient?',
      'Stripe declines a card': 'permanent',
      'Stripe says to retry a 400': 'transient',
      'OpenAI has no credit': 'bug',
      'axios has no credit': 'bug',
      'got has no credit': 'bug',
      'axios is over a limit of Google': 'transient',
      'AWS throttles': 'transient',
      'AWS is over a limit': 'transient',
      'axios is redirected to a 404': 'permanent?',
      'got is redirected to a 404': 'permanent?',
    },
  },
  postgres: {
    server: [postgresProgram, 'PostgreSQL', 'apt-get install postgresql'],
    clients: POSTGRES,
    others: {
      'pg is given too few parameters': 'bug',
      'Knex has no free connection': 'transient',
      "Prisma's model is refused": 'transient',
      "Prisma's model loses its answer": 'transient?',
      "Prisma's model hangs": 'transient?',
      'Prisma runs into a statement timeout': 'transient',
      'Prisma finds nothing': 'permanent',
      'Prisma is given a wrong type': 'permanent',
      'TypeORM finds nothing': 'permanent',
      'MikroORM finds nothing': 'permanent',
      'MikroORM is given too little': 'permanent',
      'Sequelize finds nothing': 'permanent',
      'Sequelize is given too little': 'permanent',
      'Sequelize meets a duplicate': 'permanent',
    },
  },
  mysql: {
    server: [mariadbProgram, 'MariaDB', 'apt-get install mariadb-server'],
    clients: MYSQL,
    others: {
      'mysql2 writes to a read-only session': 'transient',
      'mysql2 is over its user limit': 'transient',
      'mysql2 has its query killed': 'transient',
      "mariadb's pool times out": 'transient',
    },
  },
  mongodb: {
    server: [mongodbProgram, 'MongoDB', 'micromamba install -c conda-forge mongodb'],
    clients: ['Mongoose'],
    others: {
      'Mongoose is given a bad id': 'permanent',
      'Mongoose finds nothing': 'permanent',
      'Mongoose inserts many, and one is a duplicate': 'permanent?',
      "Mongoose's write concern times out": 'transient?',
    },
  },
  others: {
    server: [redisProgram, 'Redis', 'apt-get install redis-server'],
    clients: REDIS_AND_MAIL,
    others: { 'zod refuses a value': 'permanent?' },
  },
};

const installed = [
  existsSync('test/clients/node_modules/.prisma'),
  'The set of real clients',
  'npm run install:clients',
];

for (const [family, { server, clients, others }] of Object.entries<any>(families)) {
  const needs = installed[0] && server ? server : installed;
  describeWith(...(needs as [unknown, string, string]))(`real clients: ${family}`, () => {
    let observed: Record<string, object>;
    beforeAll(async () => {
      const { stdout } = await promisify(execFile)(process.execPath, [
        'test/clients/observe.js',
        family,
      ]);
      observed = JSON.parse(stdout.trim().split('\n').at(-1)!);
    }, 300_000);

    it.each<string>(clients)('%s fails as the manual says', (client) => {
      expect(observed[client]).toEqual(documented()[client]);
    });

    it('and so do their odd cases', () => {
      expect(observed.others).toEqual(others);
    });
  });
}
