import { test } from "vitest";
import { sharedMysql } from "../servers/shared.ts";
import { expectPartitionsKnown, expectPresentTimeKnown, expectTextComparedAlike } from "./unlogged-rows.ts";

test("the rows of a dropped or truncated partition are known", async () => expectPartitionsKnown(await sharedMysql()));

test("so is what old rows get for the present time", async () => expectPresentTimeKnown(await sharedMysql()));
test("where text can be compared without the server, every collation agrees", async () =>
  expectTextComparedAlike(await sharedMysql()));
