import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** `Records BOOTSTRAP [CODEC:]TOPIC...` writes to each topic that has a codec, then prints every topic's records. */
public class Records {
    public static void main(String[] arguments) throws Exception {
        for (String argument : List.of(arguments).subList(1, arguments.length)) {
            String[] parts = argument.split(":");
            if (parts.length == 2) {
                writeRecords(arguments[0], parts[0], parts[1]);
            }
            printRecords(arguments[0], parts[parts.length - 1]);
        }
    }

    static void writeRecords(String bootstrap, String codec, String topic) {
        Map<String, Object> config =
            Map.of("bootstrap.servers", bootstrap, "compression.type", codec, "batch.size", 200_000, "linger.ms", 1000);
        try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            var random = new java.util.Random(1);
            for (int index = 0; index < 1500; index++) {
                byte[] key = index % 100 == 0 ? null : ("key-" + index % 300).getBytes(UTF_8);
                byte[] value = index % 50 == 1 ? null : Long.toString(random.nextLong()).repeat(index % 20).getBytes(UTF_8);
                var record = new ProducerRecord<>(topic, null, index % 7 * 1_000_000_000L, key, value);
                record.headers().add("with\0nul", index % 2 == 0 ? null : new byte[0]).add("with\0nul", key);
                producer.send(record);
            }
        }
    }

    static void printRecords(String bootstrap, String topic) {
        Map<String, Object> config = Map.of("bootstrap.servers", bootstrap, "fetch.max.wait.ms", 10);
        try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            var partitions =
                consumer.partitionsFor(topic).stream().map(info -> new TopicPartition(topic, info.partition())).toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            var ends = consumer.endOffsets(partitions);
            var output = new StringBuilder();
            while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    output.append(String.join(" ", topic, toHex(record.key()), toHex(record.value()), "" + record.timestamp()));
                    for (var header : record.headers()) {
                        output.append(' ').append(toHex(header.key().getBytes(UTF_8))).append('=').append(toHex(header.value()));
                    }
                    output.append('\n');
                }
            }
            System.out.print(output);
        }
    }

    static String toHex(byte[] bytes) {
        return bytes == null ? "null" : "0x" + HexFormat.of().formatHex(bytes);
    }
}
