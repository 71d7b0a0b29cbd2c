import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Broker policies that reject some topic creations and config changes. */
public final class Policy implements CreateTopicPolicy, AlterConfigPolicy {
  @Override
  public void validate(CreateTopicPolicy.RequestMetadata request) {
    Short factor = request.replicationFactor();
    boolean hasTooFewReplicas = factor != null && factor != -1 && factor < 3;
    if (request.replicasAssignments() != null) {
      hasTooFewReplicas |= request.replicasAssignments().values().stream().anyMatch(replicas -> replicas.size() < 3);
    }
    rejectIf(hasTooFewReplicas, "policy: at least 3 replicas");
    rejectIf(request.topic().matches("_cutover-nocanary.*[.]canary[.].*"), "policy: no canary topics");
    rejectIf(request.numPartitions() != null && request.numPartitions() > 50, "policy: at most 50 partitions");
    rejectIf(request.configs().containsKey("flush.messages"), "policy: no flush.messages on new topics");
  }

  @Override
  public void validate(AlterConfigPolicy.RequestMetadata request) {
    boolean hasFixedMessageSize = request.resource().name().startsWith("locked");
    rejectIf(hasFixedMessageSize && request.configs().containsKey("max.message.bytes"), "policy: max.message.bytes is read-only");
    boolean hasFiniteRetention = request.resource().name().startsWith("capped");
    rejectIf(hasFiniteRetention && "-1".equals(request.configs().get("retention.ms")), "policy: retention.ms must be finite");
  }

  private static void rejectIf(boolean isViolated, String rule) {
    if (isViolated) {
      throw new PolicyViolationException(rule);
    }
  }

  @Override
  public void configure(Map<String, ?> config) {}

  @Override
  public void close() {}
}
