import { digest } from '../support/values/digest.js';

export interface Statement {
  /** For preparing it. One name always means one text. */
  readonly name?: string;
  readonly text: string;
}

export const FORMAT = 1;
export const BATCH = 1000;
/** Always true. A condition is evaluated before its row is locked. */
const WAIT_BRIEFLY = `set_config('lock_timeout', '500ms', true) <> ''`;

// now() stands still within a transaction.
const NOW = 'statement_timestamp()';
export const fromNow = (ms: string): string =>
  `${NOW} + ${ms}::text::float8 * interval '1 millisecond'`;

export const quote = (name: string): string => `"${name.replace('.', '"."')}"`;

function statement(text: string): Statement {
  return { name: `ballast_${digest(text).slice(0, 24)}`, text };
}

export function tableSql(name: string): string {
  const index = quote(`${name.slice(name.indexOf('.') + 1)}_expires_at`);
  return `CREATE TABLE IF NOT EXISTS ${quote(name)} (
  key text COLLATE "C" PRIMARY KEY,
  format smallint NOT NULL,
  owner text NOT NULL,
  fingerprint text NOT NULL,
  recovered boolean NOT NULL,
  lease_ends_at timestamptz NOT NULL,
  expires_at timestamptz NOT NULL,
  record text
);
CREATE INDEX IF NOT EXISTS ${index} ON ${quote(name)} (expires_at);
`;
}

export type Statements = Record<
  | 'claim'
  | 'take'
  | 'renew'
  | 'complete'
  | 'committed'
  | 'release'
  | 'checkpoint'
  | 'inspect'
  | 'find'
  | 'overrule'
  | 'discard'
  | 'withdraw'
  | 'restore'
  | 'sweep',
  Statement
>;

// The column `owner` has lines: the owner's token, the label, and one for each step. So format 2
// needs no migration, and a release that knows only format 1 reads it safely.
const NEWLINE = 'chr(10)';
export const TOKEN = `split_part(owner, ${NEWLINE}, 1)`;
const LABEL = `split_part(owner, ${NEWLINE}, 2)`;
/** Each with a newline before it. */
const STEPS = `substr(owner, length(${TOKEN}) + length(${LABEL}) + 2)`;
/** The first two lines, for the owner `$2`. */
export const headWith = (label: string): string => `$2::text || ${NEWLINE} || ${label}::text`;
/** A claim without a token is free, and keeps its steps. */
const WITHOUT_TOKEN = `substr(owner, length(${TOKEN}) + 1)`;

const COLUMNS = 'key, format, owner, fingerprint, recovered, lease_ends_at, expires_at';

/**
 * `$1` is the key and `$2` the owner. A row may be locked until a transaction commits, and whoever
 * waited for that would hold a connection, so bids, renewals and sweeps skip locked rows.
 */
export function statementsFor(name: string): Statements {
  const table = quote(name);
  const owned = `key = $1 AND ${TOKEN} = $2 AND expires_at > ${NOW}`;
  const open = `${owned} AND record IS NULL`;
  const unlessLocked = (where: string): string =>
    `key = (SELECT key FROM ${table} WHERE ${where} FOR UPDATE SKIP LOCKED)`;
  const seen = unlessLocked(`key = $1 AND ${TOKEN} = $3 AND expires_at > ${NOW}
    AND format = ${FORMAT} AND (record IS NOT NULL OR lease_ends_at <= ${NOW})`);

  return {
    /** $3 fingerprint, $4 lease, $5 lease + ttl, $6 label. No row: another bid was inserted meanwhile. */
    claim: statement(`
      WITH found AS (
        SELECT record, CASE
          WHEN expires_at <= ${NOW} THEN 'free'
          WHEN format <> ${FORMAT} THEN 'foreign'
          WHEN fingerprint NOT IN ($3, '') AND $3 <> '' THEN 'mismatch'
          WHEN record IS NOT NULL THEN 'done'
          WHEN ${TOKEN} IN ($2, '') THEN 'free'
          WHEN lease_ends_at > ${NOW} THEN 'running'
          ELSE 'unknown' END AS state
        FROM ${table} WHERE key = $1
      ), inserted AS (
        INSERT INTO ${table} (${COLUMNS})
        SELECT $1, ${FORMAT}, ${headWith('$6')}, $3, false, ${fromNow('$4')}, ${fromNow('$5')}
        WHERE NOT EXISTS (SELECT FROM found)
        ON CONFLICT (key) DO NOTHING RETURNING 1
      )
      SELECT record, state FROM found UNION ALL SELECT NULL, 'claimed' FROM inserted`),

    /** As for `claim`, and $7 take over. For a row that is expired, lapsed, free or this owner's. */
    take: statement(`
      UPDATE ${table} SET
        recovered = expires_at > ${NOW} AND ${TOKEN} <> '' AND (recovered OR ${TOKEN} <> $2),
        owner = ${headWith('$6')} || CASE WHEN expires_at > ${NOW} THEN ${STEPS} ELSE '' END,
        format = ${FORMAT}, fingerprint = $3, record = NULL,
        lease_ends_at = ${fromNow('$4')}, expires_at = ${fromNow('$5')}
      WHERE ${unlessLocked(`key = $1 AND (expires_at <= ${NOW} OR (
        format = ${FORMAT} AND record IS NULL AND (fingerprint IN ($3, '') OR $3 = '')
        AND (${TOKEN} IN ($2, '') OR ($7 AND lease_ends_at <= ${NOW}))))`)}
      RETURNING owner, CASE WHEN recovered THEN 'recovered' ELSE 'claimed' END AS state`),

    /** $3 lease, $4 lease + ttl. */
    renew: statement(`
      WITH renewed AS (
        UPDATE ${table} SET lease_ends_at = ${fromNow('$3')}, expires_at = ${fromNow('$4')}
        WHERE ${unlessLocked(open)}
      )
      SELECT 1 FROM ${table} WHERE ${owned}`),

    /** $3 record, $4 ttl, $5 label. */
    complete: statement(`
      UPDATE ${table} SET owner = ${headWith('$5')}, record = $3, expires_at = ${fromNow('$4')}
      WHERE ${owned}`),

    /** $3 record. */
    committed: statement(`SELECT 1 FROM ${table} WHERE key = $1 AND ${TOKEN} = $2 AND record = $3`),

    /** $3 ttl. It waits a moment for its owner's own commit, so that the next claim sees how it ended. */
    release: statement(`
      WITH freed AS (
        DELETE FROM ${table} WHERE ${open} AND NOT recovered AND ${STEPS} = '' AND ${WAIT_BRIEFLY}
      )
      UPDATE ${table} SET lease_ends_at = ${NOW}, expires_at = ${fromNow('$3')},
        owner = CASE WHEN recovered THEN owner ELSE ${WITHOUT_TOKEN} END
      WHERE ${open} AND (recovered OR ${STEPS} <> '') AND ${WAIT_BRIEFLY}`),

    /** $3 steps, each with a newline before it. */
    checkpoint: statement(`UPDATE ${table} SET owner = owner || $3 WHERE ${open}`),

    /** A lapsed claim whose row is locked belongs to a transaction that is still open. */
    inspect: statement(`
      SELECT owner, record, (extract(epoch FROM expires_at - ${NOW}) * 1000)::text AS lifetime, CASE
        WHEN format <> ${FORMAT} THEN 'foreign'
        WHEN record IS NOT NULL THEN 'done'
        WHEN ${TOKEN} = '' THEN 'failed'
        WHEN lease_ends_at > ${NOW} THEN 'running'
        WHEN EXISTS (SELECT FROM ${table} WHERE key = $1 FOR SHARE SKIP LOCKED) THEN 'unknown'
        ELSE 'running' END AS state
      FROM ${table} WHERE key = $1 AND expires_at > ${NOW}`),

    /** The keys after $1. $2 tag, $3 whether only lapsed claims count. */
    find: statement(`
      SELECT key FROM ${table}
      WHERE key > $1 AND expires_at > ${NOW}
        AND (NOT $3 OR (record IS NULL AND lease_ends_at <= ${NOW} AND ${TOKEN} <> ''))
        AND strpos(split_part(${LABEL}, ' ', 1), $2) > 0
      ORDER BY key LIMIT ${BATCH}`),

    /** $3 the owner that was seen, $4 record, $5 ttl, $6 label. */
    overrule: statement(`
      UPDATE ${table} SET owner = ${headWith('$6')}, record = $4, expires_at = ${fromNow('$5')}
      WHERE ${seen}`),

    /** Frees a key. $2 ttl, $3 the owner that was seen. */
    discard: statement(`
      WITH freed AS (DELETE FROM ${table} WHERE ${seen} AND ${STEPS} = '' RETURNING 1),
      kept AS (
        UPDATE ${table} SET owner = ${WITHOUT_TOKEN}, expires_at = ${fromNow('$2')}
        WHERE ${seen} AND ${STEPS} <> '' RETURNING 1
      )
      SELECT FROM freed UNION ALL SELECT FROM kept`),

    /** Takes a claim out, so that a transaction which cannot see it can insert it. */
    withdraw: statement(`
      DELETE FROM ${table} WHERE ${open} RETURNING owner, recovered::text AS state`),

    restore: statement(insertClaim(table)),

    sweep: statement(`
      DELETE FROM ${table} WHERE key = ANY (ARRAY(
        SELECT key FROM ${table} WHERE expires_at <= ${NOW}
        ORDER BY expires_at LIMIT ${BATCH} FOR UPDATE SKIP LOCKED
      ))`),
  };
}

/** $2 all of `owner`, $3 fingerprint, $4 recovered, $5 lease, $6 lease + ttl. */
export function insertClaim(table: string): string {
  return `
    INSERT INTO ${table} (${COLUMNS})
    VALUES ($1, ${FORMAT}, $2, $3, $4::text::bool, ${fromNow('$5')}, ${fromNow('$6')})
    ON CONFLICT (key) DO NOTHING RETURNING key`;
}
