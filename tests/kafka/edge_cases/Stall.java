import com.yammer.metrics.core.Metric;
import com.yammer.metrics.core.MetricName;
import com.yammer.metrics.core.MetricsRegistryListener;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.server.metrics.KafkaYammerMetrics;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/**
 * Keeps a broker from applying any change after a topic named `stall`, while the file `stall.file`
 * exists. The thread that applies changes also registers each new partition's metrics. This is a
 * policy only so that the broker loads it.
 */
public final class Stall implements CreateTopicPolicy, MetricsRegistryListener {
  private Path file;

  @Override
  public void configure(Map<String, ?> config) {
    file = Path.of(config.get("stall.file").toString());
    KafkaYammerMetrics.defaultRegistry().addListener(this);
  }

  @Override
  public void onMetricAdded(MetricName name, Metric metric) {
    while (name.getMBeanName().contains("topic=stall,") && Files.exists(file)) {
      LockSupport.parkNanos(50_000_000);
    }
  }

  @Override
  public void onMetricRemoved(MetricName name) {}

  @Override
  public void validate(RequestMetadata request) {}

  @Override
  public void close() {}
}
