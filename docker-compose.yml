# One Apache Kafka node (KRaft) on loopback, for trying `cutover` and for its
# tests. It has no volume: `docker compose down` removes every topic.
#
#   docker compose up --detach --wait
#   cutover inspect TOPIC -b 127.0.0.1:9092
services:
  kafka:
    image: apache/kafka:${KAFKA_VERSION:-4.4.0}
    ports:
      - "127.0.0.1:${KAFKA_PORT:-9092}:9092"
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # The host's port may differ from the container's, so the broker and the
      # health check use a separate listener.
      KAFKA_LISTENERS: HOST://:9092,CONTROLLER://:9093,INSIDE://:9094
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:${KAFKA_PORT:-9092},INSIDE://localhost:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_NUM_PARTITIONS: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # Retention and compaction run within a second, so that tests can observe them.
      KAFKA_LOG_CLEANER_BACKOFF_MS: 200
      KAFKA_LOG_RETENTION_CHECK_INTERVAL_MS: 500
      KAFKA_LOG_INITIAL_TASK_DELAY_MS: 0
      KAFKA_LOG_SEGMENT_DELETE_DELAY_MS: 500
    healthcheck:
      test:
        - CMD
        - /opt/kafka/bin/kafka-broker-api-versions.sh
        - --bootstrap-server
        - localhost:9094
      interval: 5s
      timeout: 20s
      retries: 24
