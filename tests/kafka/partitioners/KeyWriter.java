import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.utils.Utils;

/** Writes one record for each hex key. Arguments: BOOTSTRAP KEY_FILE PARTITIONER=TOPIC... */
public class KeyWriter {
    public static void main(String[] arguments) throws Exception {
        var keys = Files.readAllLines(Path.of(arguments[1])).stream().map(HexFormat.of()::parseHex).toList();
        Map<String, Object> config = Map.of("bootstrap.servers", arguments[0]);
        try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            var deliveries = new ArrayList<Future<?>>();
            for (int index = 2; index < arguments.length; index++) {
                var job = arguments[index].split("=");
                int partitionCount = producer.partitionsFor(job[1]).size();
                for (var key : keys) {
                    Integer partition = switch (job[0]) {
                        case "default" -> null;
                        case "unsigned" -> Integer.remainderUnsigned(Utils.murmur2(key), partitionCount);
                        default -> throw new IllegalArgumentException("unknown partitioner " + job[0]);
                    };
                    deliveries.add(producer.send(new ProducerRecord<>(job[1], partition, key, new byte[] {'x'})));
                }
            }
            for (var delivery : deliveries) {
                delivery.get();
            }
        }
    }
}
