import { digest } from '../support/values/digest.js';

export interface Statement {
  /** For preparing it. One name always means one text. */
  readonly name: string;
  readonly text: string;
}

export const FORMAT = 1;
export const SWEEP_BATCH = 1000;
/** Set for the length of a transaction, so that the last statement knows it is still inside. */
export const MARK_TRANSACTION = `SET LOCAL ballast.in_transaction = 'on'`;
const IN_TRANSACTION = `current_setting('ballast.in_transaction', true) = 'on'`;
/** Always true. A condition is evaluated before its row is locked. */
const WAIT_BRIEFLY = `set_config('lock_timeout', '500ms', true) <> ''`;

// now() stands still within a transaction.
const NOW = 'statement_timestamp()';
const fromNow = (ms: string): string => `${NOW} + ${ms}::float8 * interval '1 millisecond'`;

const quote = (name: string): string => `"${name.replace('.', '"."')}"`;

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
  'claim' | 'take' | 'renew' | 'complete' | 'commit' | 'committed' | 'release' | 'sweep',
  Statement
>;

/**
 * `$1` is the key and `$2` the owner. A row is locked from its transaction's last statement to
 * its COMMIT, and whoever waited for that would hold a connection, so bids, renewals and
 * sweeps skip locked rows.
 */
export function statementsFor(name: string): Statements {
  const table = quote(name);
  const owned = `key = $1 AND owner = $2 AND expires_at > ${NOW}`;
  const unlessLocked = (where: string): string =>
    `key = (SELECT key FROM ${table} WHERE ${where} FOR UPDATE SKIP LOCKED)`;
  const setRecord = `UPDATE ${table} SET record = $3, expires_at = ${fromNow('$4')} WHERE ${owned}`;

  return {
    /** $3 fingerprint, $4 lease, $5 lease + ttl. No row: another bid was inserted meanwhile. */
    claim: statement(`
      WITH found AS (
        SELECT record, CASE
          WHEN expires_at <= ${NOW} THEN 'free'
          WHEN format <> ${FORMAT} THEN 'foreign'
          WHEN fingerprint NOT IN ($3, '') AND $3 <> '' THEN 'mismatch'
          WHEN record IS NOT NULL THEN 'done'
          WHEN owner = $2 THEN 'free'
          WHEN lease_ends_at > ${NOW} THEN 'running'
          ELSE 'unknown' END AS state
        FROM ${table} WHERE key = $1
      ), inserted AS (
        INSERT INTO ${table} (key, format, owner, fingerprint, recovered, lease_ends_at, expires_at)
        SELECT $1, ${FORMAT}, $2, $3, false, ${fromNow('$4')}, ${fromNow('$5')}
        WHERE NOT EXISTS (SELECT FROM found)
        ON CONFLICT (key) DO NOTHING RETURNING 1
      )
      SELECT record, state FROM found UNION ALL SELECT NULL, 'claimed' FROM inserted`),

    /** As for `claim`, and $6 take over. For a row that is expired, lapsed or this owner's. */
    take: statement(`
      UPDATE ${table} SET
        recovered = expires_at > ${NOW} AND (recovered OR owner <> $2),
        format = ${FORMAT}, owner = $2, fingerprint = $3, record = NULL,
        lease_ends_at = ${fromNow('$4')}, expires_at = ${fromNow('$5')}
      WHERE ${unlessLocked(`key = $1 AND (expires_at <= ${NOW} OR (
        format = ${FORMAT} AND record IS NULL AND (fingerprint IN ($3, '') OR $3 = '')
        AND (owner = $2 OR ($6 AND lease_ends_at <= ${NOW}))))`)}
      RETURNING CASE WHEN recovered THEN 'recovered' ELSE 'claimed' END AS state`),

    /** $3 lease, $4 lease + ttl. */
    renew: statement(`
      WITH renewed AS (
        UPDATE ${table} SET lease_ends_at = ${fromNow('$3')}, expires_at = ${fromNow('$4')}
        WHERE ${unlessLocked(`${owned} AND record IS NULL`)}
      )
      SELECT 1 FROM ${table} WHERE ${owned}`),

    /** $3 record, $4 ttl. */
    complete: statement(setRecord),

    /** As for `complete`. An earlier transaction may have committed unheard: never a second. */
    commit: statement(`
      WITH saved AS (${setRecord} AND record IS NULL AND ${IN_TRANSACTION} RETURNING 1)
      SELECT CASE
        WHEN EXISTS (SELECT FROM saved) THEN 'saved'
        WHEN ${IN_TRANSACTION} THEN 'lost'
        ELSE 'outside' END AS state`),

    /** $3 record. */
    committed: statement(`SELECT 1 FROM ${table} WHERE key = $1 AND owner = $2 AND record = $3`),

    /** $3 ttl. It waits a moment for its owner's own commit, so that the next claim sees how it ended. */
    release: statement(`
      WITH freed AS (
        DELETE FROM ${table} WHERE ${owned} AND record IS NULL AND NOT recovered AND ${WAIT_BRIEFLY}
      )
      UPDATE ${table} SET lease_ends_at = ${NOW}, expires_at = ${fromNow('$3')}
      WHERE ${owned} AND record IS NULL AND recovered AND ${WAIT_BRIEFLY}`),

    sweep: statement(`
      DELETE FROM ${table} WHERE key = ANY (ARRAY(
        SELECT key FROM ${table} WHERE expires_at <= ${NOW}
        ORDER BY expires_at LIMIT ${SWEEP_BATCH} FOR UPDATE SKIP LOCKED
      ))`),
  };
}
