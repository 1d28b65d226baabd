# The customers of two sharded servers, as one table in a database, a warehouse and Kafka.
connections:
  crm0: { type: mysql, url: "${CRM0_URL}" }
  crm1: { type: mysql, url: "${CRM1_URL}" }
  ods: { type: mysql, url: "${ODS_URL}" }
  lake: { type: duckdb, path: ./warehouse, syncInterval: 2s }
  # Its consumers only count rows, so they could not remove them at a marker.
  events: { type: kafka, brokers: ["${KAFKA_BROKER}"], topicPrefix: cdc., partitions: 3, deletesRows: false }

pipelines:
  bank:
    from: [crm0, crm1]
    to: [ods, lake, events]
    timezone: Asia/Shanghai
    # Slow on purpose, so that the copy can be watched.
    backfill: { chunkRows: 2000, rowsPerSecond: 10000 }
    tables:
      - { match: "crm_*.user_*", as: crm.user, expectShards: 8 }
