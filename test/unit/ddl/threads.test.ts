import { expect, test } from "vitest";
import { ChangeBatch } from "../../../schemas/change.ts";
import { membership } from "../../../schemas/row-set.ts";
import { pack, Unpacker } from "../../../workers/threads/messages.ts";
import { logWith } from "./log.ts";

function through(chunk: object): any {
  const [packed] = pack({ batch: new ChangeBatch(), ...chunk } as never);
  return new Unpacker([]).unpack(structuredClone(packed));
}

function passed(clause: string): any {
  const partitions = "PARTITION a VALUES LESS THAN (2), PARTITION b VALUES LESS THAN MAXVALUE";
  const ddl = logWith({ t: `(day DATE) PARTITION BY RANGE (MONTH(day)) (${partitions})` }).run(
    `ALTER TABLE t ${clause}`,
  );
  return through({ ddl }).ddl.effects[0];
}

test("a statement's effects pass from a reader's thread whole", () => {
  expect(passed("ADD raw VARBINARY(2) DEFAULT 'a'").origins[1]).toStrictEqual({ fill: Buffer.from("a") });
  const { removed, definition } = passed("TRUNCATE PARTITION a");
  const isRemoved = membership(removed, definition);
  expect(["2024-01-31", "2024-02-01", "2024-00-00"].map((day) => isRemoved(() => day))).toEqual([
    true,
    false,
    undefined,
  ]);
});

test("so does a Buffer anywhere else in a chunk", () => {
  const chunk = { ddl: { effects: [{ removed: { values: [null, Buffer.from("a")] } }] } };
  expect(through(chunk).ddl).toStrictEqual(chunk.ddl);
});
