// Writes one record for each hex key. Arguments: BOOTSTRAP KEY_FILE PARTITIONER=TOPIC...
import { readFileSync } from "node:fs";
import kafkajs from "kafkajs";

const [bootstrap, keyFile, ...jobs] = process.argv.slice(2);
const lines = readFileSync(keyFile, "ascii").split("\n").slice(0, -1);
const messages = lines.map((line) => ({ key: Buffer.from(line, "hex"), value: "x" }));
const kafka = new kafkajs.Kafka({ brokers: bootstrap.split(","), logLevel: kafkajs.logLevel.ERROR });

for (const job of jobs) {
  const [name, topic] = job.split("=");
  const createPartitioner = kafkajs.Partitioners[name];
  if (!createPartitioner) throw new Error(`unknown partitioner ${name}`);
  const producer = kafka.producer({ createPartitioner });
  await producer.connect();
  await producer.send({ topic, messages });
  await producer.disconnect();
}
