/** The bank's tables, the pipeline's rules for them, and the statements that change them. */
import { createHmac } from "node:crypto";
import { accountTable } from "../pipeline/workload.ts";
import { LARGE } from "../sources/postgres/values.ts";
import type { Dice } from "../support/dice.ts";
import type { Engine } from "./engines.ts";
import type { Source } from "./source.ts";

export type Row = Record<string, any>;

export const [ACCOUNTS, WALLETS] = [600, 300];
/** It is in every value that a transform hides. */
export const HIDDEN = "HUSH";
/** The one merged table. */
export const WALLET = "bank.wallet";
export const KEYLESS = "visit";
export const CHILDREN = ["purchase", "item"];
/** These come and go. */
export const PASSING = { tables: ["scratch", "archive"], columns: ["tier", "name", "label"] };

const HASH_SECRET = "a key for the campaign's hashes";

export const RULES = [
  { match: "bank*.wallet", as: WALLET },
  {
    match: "bank0.customer",
    transform: {
      mask: { phone: { keepLast: 4 } },
      hash: { columns: "email", secret: HASH_SECRET },
      exclude: "password",
    },
  },
  "bank*.*",
];

export const targetOf = ({ schema }: Source, table: string) => (table === "wallet" ? WALLET : `${schema}.${table}`);

/** What the rules make of a row of the source. */
export function transformed(table: string, row: Row): Row {
  if (table !== "customer") return row;
  const email = createHmac("sha256", HASH_SECRET).update(row.email).digest("hex");
  return { id: row.id, phone: `****${row.phone.slice(-4)}`, email };
}

/** The first source has more than the others. In PostgreSQL, the log has only the keys of some tables' old rows. */
export function tablesOf({ type }: Engine, number: number): string {
  const logsWholeRows = (table: string) => (type === "postgres" ? `ALTER TABLE ${table} REPLICA IDENTITY FULL;` : "");
  const common = `${accountTable(ACCOUNTS)} ${logsWholeRows("account")}
    CREATE TABLE wallet (id INT PRIMARY KEY, version BIGINT NOT NULL, amount BIGINT NOT NULL); ${logsWholeRows("wallet")}
    INSERT INTO wallet VALUES ${Array.from({ length: WALLETS }, (_, id) => `(${id}, 0, 0)`)};
    CREATE TABLE other.t (id INT PRIMARY KEY);`;
  if (number > 0) return common;
  return `${common}
    CREATE TABLE customer (id INT PRIMARY KEY, phone VARCHAR(30), email VARCHAR(30), password VARCHAR(30));
    CREATE TABLE purchase (id INT PRIMARY KEY, customer_id INT, note INT,
      FOREIGN KEY (customer_id) REFERENCES customer (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE item (id INT PRIMARY KEY, purchase_id INT, FOREIGN KEY (purchase_id) REFERENCES purchase (id) ON DELETE SET NULL);
    CREATE TABLE visit (id INT, note INT); ${logsWholeRows("visit")}
    CREATE TABLE memo (id INT PRIMARY KEY, note VARCHAR(9));
    CREATE TABLE price (id INT PRIMARY KEY, name CHAR(1), note DECIMAL(9, 2)); INSERT INTO price VALUES (1, 'a', 1.26);
    ${
      type === "mysql"
        ? `CREATE TABLE counter (id INT PRIMARY KEY, note INT); INSERT INTO counter VALUES (1, 0);
           CREATE FUNCTION next_id() RETURNS INT DETERMINISTIC BEGIN
             UPDATE counter SET note = note + 1; RETURN (SELECT note FROM counter); END`
        : ""
    }`;
}

/** Each statement suits the source's tables as the earlier ones left them. */
export function schemaChanger({ engine, schema }: Source, dice: Dice): () => string {
  const isMysql = engine.type === "mysql";
  const present = new Set<string>();
  const toggled = (add: string, drop: string) => () => (present.delete(add) ? drop : (present.add(add), add));
  const tier = (table: string) =>
    toggled(
      `ALTER TABLE ${table} ADD tier INT NOT NULL DEFAULT 3 ${isMysql ? "FIRST" : ""}`,
      `ALTER TABLE ${table} DROP tier`,
    );
  const index = toggled(
    "CREATE INDEX by_amount ON account (amount)",
    `DROP INDEX by_amount ${isMysql ? "ON account" : ""}`,
  );
  const common = [tier("account"), tier("wallet"), index];

  let serial = 0;
  const scratch = isMysql
    ? "CREATE TABLE IF NOT EXISTS scratch (id INT PRIMARY KEY, note VARCHAR(9))"
    : "CREATE TABLE IF NOT EXISTS scratch (id INT PRIMARY KEY, note TEXT); ALTER TABLE scratch REPLICA IDENTITY FULL";
  const filled = () => `${scratch}; INSERT INTO scratch (id, note) VALUES (${++serial}, 'n${serial}')`;
  const rescale = (scale: number) => `${isMysql ? "MODIFY note" : "ALTER note TYPE"} DECIMAL(9, ${scale})`;
  const own = isMysql
    ? [
        () => `ALTER TABLE account MODIFY amount BIGINT NOT NULL AFTER ${dice.pick(["id", "version"])}`,
        () => `${filled()}; ALTER TABLE scratch MODIFY note VARCHAR(${9 + serial})`,
        () => `${filled()}; DROP TABLE IF EXISTS archive; RENAME TABLE scratch TO archive`,
      ]
    : [
        () => `${scratch}; INSERT INTO scratch VALUES (${++serial}, ${LARGE}); UPDATE scratch SET id = -id`,
        () => `${filled()}; ALTER TABLE scratch ALTER id TYPE ${dice.pick(["integer", "bigint"])} USING -id`,
        () => `${filled()}; DROP TABLE IF EXISTS archive; ALTER TABLE scratch RENAME TO archive`,
      ];
  const first = [
    tier("purchase"),
    toggled(
      `ALTER TABLE price RENAME COLUMN name TO label; ALTER TABLE price ${rescale(1)}`,
      `ALTER TABLE price RENAME COLUMN label TO name; ALTER TABLE price ${rescale(2)}; UPDATE price SET note = note + 1.26`,
    ),
    () => `${scratch}; TRUNCATE scratch; ${filled()}`,
    ...own,
  ];
  const statements = schema === "bank0" ? [...common, ...first] : common;
  return () => dice.pick(statements)();
}
