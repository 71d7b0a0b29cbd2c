import java.io.IOException;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.Stores;

/** Counts each key in a streams group, until its input closes: BOOTSTRAP GROUP TOPIC STATE_DIRECTORY. */
public final class Counter {
  private Counter() {}

  public static void main(String[] arguments) throws IOException {
    Properties config = new Properties();
    config.put("bootstrap.servers", arguments[0]);
    config.put("application.id", arguments[1]);
    config.put("state.dir", arguments[3]);
    config.put("group.protocol", "streams");
    config.put("commit.interval.ms", "100");
    StreamsBuilder builder = new StreamsBuilder();
    builder.stream(arguments[2], Consumed.with(Serdes.String(), Serdes.String()))
        .groupByKey()
        .count(Materialized.as(Stores.inMemoryKeyValueStore("totals")));
    KafkaStreams streams = new KafkaStreams(builder.build(), config);
    streams.start();
    System.in.read();
    streams.close(Duration.ofSeconds(1));
    System.exit(0);
  }
}
