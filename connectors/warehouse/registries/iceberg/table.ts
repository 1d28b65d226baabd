import { randomInt } from "node:crypto";
import { posix } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { Field, SqlTable } from "../../catalog.ts";
import { folderOf, NameTaken, rowsInFile } from "../../names.ts";
import { DAY_COLUMN } from "../../partitions.ts";
import type { Files } from "../../storage/files.ts";
import { type DataFile, decodeList, encodeList, encodeManifest, type Group, type Manifest } from "./manifests.ts";
import type { Metadata, RestCatalog, Schema, Snapshot, Spec } from "./rest-catalog.ts";

/** Far above the ids that a table's fields can reach, which are their places. */
const DAY_ID = 1_000_000;
const FIRST_PARTITION_ID = 1000;

/** Snapshots stay for queries that began on them, and expire some at a time. */
export const KEPT = { milliseconds: 15 * 60_000, snapshots: 100 };
const EXPIRED_AT_ONCE = 10;

/** Marks a snapshot's summary as this product's. */
const WRITER = "tunnel.writer";

const PROPERTIES = {
  "format-version": "2",
  // The warehouse removes its own files. Another engine's clean-up would take some that it still needs.
  "gc.enabled": "false",
  "write.metadata.delete-after-commit.enabled": "true",
  "write.metadata.previous-versions-max": "10",
};

const TYPES: Record<string, string> = { BIGINT: "long" };

export interface IcebergShape extends SqlTable {
  /** Each has its place from 1 on as its id, unless it has its own. */
  fields: (Field & { id?: number })[];
  isPartitioned?: boolean;
}

export interface Change {
  /** By name. An empty one leaves the table. */
  groups: Map<string, Group>;
  /** Whether the groups that it does not name leave too. */
  isWhole: boolean;
  summary?: Record<string, string>;
  /** Whether no earlier snapshot may stay. */
  forgetsPast?: boolean;
}

export function schemaOf({ fields, isPartitioned }: IcebergShape): Schema {
  const all = [
    ...fields,
    ...(isPartitioned ? [{ id: DAY_ID, name: DAY_COLUMN, type: "STRING", comment: undefined }] : []),
  ];
  return {
    type: "struct",
    fields: all.map(({ id, name, type, comment }, index) => ({
      id: id ?? index + 1,
      name,
      type: TYPES[type] ?? type.toLowerCase().replace(",", ", "),
      required: false,
      ...(comment && { doc: comment }),
    })),
  };
}

/**
 * One table as the catalog had it at one instant. Its files are in named groups, each with a manifest of its own that
 * is only ever written whole, so manifests never pile up, and a commit that is repeated doubles nothing.
 */
export class IcebergTable {
  private constructor(
    private readonly catalog: RestCatalog,
    private readonly files: Files,
    private readonly shape: IcebergShape,
    private metadata: Metadata,
  ) {}

  /** Creates it if need be. */
  static async open(catalog: RestCatalog, files: Files, shape: IcebergShape): Promise<IcebergTable> {
    const location = uriOf(files, folderOf(shape));
    const schema = schemaOf({ ...shape, isPartitioned: false });
    const properties = { ...PROPERTIES, ...(shape.comment && { comment: shape.comment }) };
    let metadata: Metadata | undefined;
    while (
      !(metadata = (await catalog.load(shape)) ?? (await catalog.create(shape, { location, schema, properties })))
    );
    const spelled = (uri: string) => uri.replace(/^file:\/+/, "/").replace(/\/$/, "");
    if (spelled(metadata.location) !== spelled(location)) throw new NameTaken(shape, "data that lies elsewhere");
    return new IcebergTable(catalog, files, shape, metadata);
  }

  get nextSequence(): number {
    return (this.metadata["last-sequence-number"] ?? 0) + 1;
  }

  /** Undefined if there is none, or another engine has written since. */
  get ownSnapshot(): Snapshot | undefined {
    const { refs, snapshots = [] } = this.metadata;
    return snapshots.find((each) => each["snapshot-id"] === refs?.main?.["snapshot-id"] && each.summary[WRITER]);
  }

  /** Those of this product that have not expired, oldest first. */
  get ownSnapshots(): Snapshot[] {
    const own = (this.metadata.snapshots ?? []).filter(({ summary }) => summary[WRITER]);
    return own.sort((first, second) => first["sequence-number"] - second["sequence-number"]);
  }

  async groupNames(): Promise<string[]> {
    return this.ownSnapshot ? (await this.manifestsOf(this.ownSnapshot)).map(groupOf) : [];
  }

  async filesIn(folder: string): Promise<DataFile[]> {
    const sizes = [...(await this.files.sizes(folder))].filter(([path]) => rowsInFile(path) > 0);
    return sizes.map(([path, bytes]) => ({
      uri: uriOf(this.files, `${folder}/${path}`),
      rows: rowsInFile(path),
      bytes,
    }));
  }

  /** The shape and the files change in one step. False if another commit came first. */
  async tryCommit({ groups, isWhole, summary, forgetsPast }: Change): Promise<boolean> {
    const { metadata, files, ownSnapshot } = this;
    if (!(await this.tryPartition())) return false;
    const [schema, redefinition] = this.redefinition();
    const spec = this.metadata["partition-specs"].find((each) => each["spec-id"] === this.metadata["default-spec-id"])!;
    const commit = { snapshot: randomInt(1, 2 ** 48), sequence: this.nextSequence, schema, spec };
    const pathOf = (name: string) => `${this.folder}/${commit.sequence}-${commit.snapshot}.${name}.avro`;

    const earlier = isWhole || !ownSnapshot ? [] : await this.manifestsOf(ownSnapshot);
    const manifests = earlier.filter((manifest) => !groups.has(groupOf(manifest)));
    for (const [name, group] of [...groups].filter(([, { files }]) => files.length > 0)) {
      const { bytes, entry } = await encodeManifest(uriOf(files, pathOf(name)), group, commit);
      await files.write(pathOf(name), [bytes]);
      manifests.push(entry);
    }
    await files.write(pathOf("list"), [await encodeList(manifests, commit)]);

    const total = (content: number, count: "added_files_count" | "added_rows_count") =>
      String(manifests.reduce((sum, each) => sum + (each.content === content ? each[count] : 0), 0));
    const parent = metadata.refs?.main?.["snapshot-id"];
    const snapshot: Snapshot = {
      "snapshot-id": commit.snapshot,
      "parent-snapshot-id": parent,
      "sequence-number": commit.sequence,
      "timestamp-ms": Math.max(this.catalog.now, ownSnapshot?.["timestamp-ms"] ?? 0),
      "manifest-list": uriOf(files, pathOf("list")),
      "schema-id": schema["schema-id"],
      summary: {
        operation: "overwrite",
        "total-data-files": total(0, "added_files_count"),
        "total-records": total(0, "added_rows_count"),
        "total-delete-files": total(1, "added_files_count"),
        "total-position-deletes": total(1, "added_rows_count"),
        "total-equality-deletes": "0",
        [WRITER]: "1",
        ...summary,
      },
    };
    const expired = this.expired(forgetsPast);
    const isCommitted = await this.tryUpdate([
      ...redefinition,
      { action: "add-snapshot", snapshot },
      { action: "set-snapshot-ref", "ref-name": "main", type: "branch", "snapshot-id": commit.snapshot },
      // Older catalogs take one at a time.
      ...expired.map((each) => ({ action: "remove-snapshots", "snapshot-ids": [each["snapshot-id"]] })),
    ]);
    if (isCommitted && expired.length > 0) await this.removeUnusedManifests();
    return isCommitted;
  }

  private get folder(): string {
    return `${folderOf(this.shape)}/metadata/tunnel`;
  }

  private async tryUpdate(updates: object[]): Promise<boolean> {
    const { metadata } = this;
    const requirements = [
      { type: "assert-table-uuid", uuid: metadata["table-uuid"] },
      { type: "assert-current-schema-id", "current-schema-id": metadata["current-schema-id"] },
      { type: "assert-ref-snapshot-id", ref: "main", "snapshot-id": metadata.refs?.main?.["snapshot-id"] ?? null },
    ];
    const updated = await this.catalog.commit(this.shape, requirements, updates);
    this.metadata = updated ?? metadata;
    return updated !== undefined;
  }

  /** A catalog numbers a new table's columns itself, so `dt` comes afterwards, with an id that no field will need. */
  private async tryPartition(): Promise<boolean> {
    const { "partition-specs": specs, "default-spec-id": current } = this.metadata;
    const sources = this.shape.isPartitioned ? [DAY_ID] : [];
    const { fields: found } = specs.find((each) => each["spec-id"] === current)!;
    if (String(found.map((each) => each["source-id"])) === String(sources)) return true;
    const fields = sources.map((id) => ({
      "source-id": id,
      "field-id": FIRST_PARTITION_ID,
      name: DAY_COLUMN,
      transform: "identity",
    }));
    const spec: Spec = { "spec-id": specs.length, fields };
    const [, redefinition] = this.redefinition();
    return this.tryUpdate([
      ...redefinition,
      { action: "add-spec", spec },
      { action: "set-default-spec", "spec-id": -1 },
    ]);
  }

  /** The shape's schema, and the updates that make it the current one. */
  private redefinition(): [Schema, object[]] {
    const { schemas, "current-schema-id": current, "last-column-id": lastId } = this.metadata;
    const wanted = schemaOf(this.shape);
    const spelled = ({ fields }: Schema) =>
      fields.map(({ id, name, type, doc }) => [id, name, type.replace(" ", ""), doc ?? ""]);
    const known = schemas.find((each) => isDeepStrictEqual(spelled(each), spelled(wanted)));
    if (known?.["schema-id"] === current) return [known, []];
    if (known) return [known, [{ action: "set-current-schema", "schema-id": known["schema-id"] }]];
    const schema = { ...wanted, "schema-id": Math.max(...schemas.map((each) => each["schema-id"]!)) + 1 };
    const added = {
      action: "add-schema",
      schema,
      "last-column-id": Math.max(lastId, ...schema.fields.map(({ id }) => id)),
    };
    return [schema, [added, { action: "set-current-schema", "schema-id": -1 }]];
  }

  private expired(forgetsPast = false): Snapshot[] {
    const all = this.metadata.snapshots ?? [];
    if (forgetsPast) return all;
    // One stays for a while after the next has replaced it.
    const inOrder = all.toSorted((first, second) => first["sequence-number"] - second["sequence-number"]);
    const isReplacedFor = (milliseconds: number, index: number) =>
      (inOrder[index + 1]?.["timestamp-ms"] ?? Infinity) < this.catalog.now - milliseconds;
    const old = inOrder.filter(
      (_, index) => index < all.length - KEPT.snapshots || isReplacedFor(KEPT.milliseconds, index),
    );
    // A table with few commits does not wait for so many, since each may hold a whole copy of it.
    return old.length >= EXPIRED_AT_ONCE || isReplacedFor(2 * KEPT.milliseconds, 0) ? old : [];
  }

  private async manifestsOf(snapshot: Snapshot): Promise<Manifest[]> {
    const path = `${this.folder}/${posix.basename(snapshot["manifest-list"])}`;
    const content = await this.files.read(path);
    if (!content) throw new Error(`The Iceberg manifest list ${path} is missing.`);
    return decodeList(content);
  }

  /** One that a snapshot has left never comes back, so of those before the oldest snapshot only its own are in use. */
  private async removeUnusedManifests(): Promise<void> {
    const [oldest] = this.ownSnapshots;
    const inUse = new Set((await this.manifestsOf(oldest)).map(({ manifest_path: path }) => posix.basename(path)));
    for (const name of (await this.files.list(this.folder)) ?? [])
      if (Number.parseInt(name) < oldest["sequence-number"] && !inUse.has(name))
        await this.files.remove(`${this.folder}/${name}`);
  }
}

const groupOf = ({ manifest_path: path }: Manifest): string => path.split(".").at(-2)!;

export const uriOf = ({ address, isLocal }: Files, path: string): string =>
  `${isLocal ? "file://" : ""}${address}/${path}`;
