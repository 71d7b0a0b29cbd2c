import java.util.List;
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/**
 * Rejects the topic configs that a service profile does not allow. The topics {@code NAME-*} and
 * {@code _cutover-NAME-*} have the profile NAME, which these optional broker properties define:
 *
 * <pre>
 * profile.NAME.editable=KEY,KEY   the only keys that a request may contain
 * profile.NAME.range.KEY=MIN,MAX  the inclusive range of a key's value
 * </pre>
 */
public final class ProfilePolicy implements CreateTopicPolicy, AlterConfigPolicy {
  private Map<String, ?> properties;

  @Override
  public void configure(Map<String, ?> properties) {
    this.properties = properties;
  }

  @Override
  public void validate(CreateTopicPolicy.RequestMetadata request) {
    request.configs().forEach((key, value) -> validateConfig(request.topic(), key, value));
  }

  @Override
  public void validate(AlterConfigPolicy.RequestMetadata request) {
    request.configs().forEach((key, value) -> validateConfig(request.resource().name(), key, value));
  }

  /** A null {@code value} deletes the override. */
  private void validateConfig(String topic, String key, String value) {
    String prefix = "profile." + topic.replaceFirst("^_cutover-", "").split("-")[0];
    if (properties.get(prefix + ".editable") instanceof String keys && !List.of(keys.split(",")).contains(key)) {
      throw new PolicyViolationException("config " + key + " is not editable");
    }
    if (value != null && properties.get(prefix + ".range." + key) instanceof String range) {
      String[] bounds = range.split(",");
      long number = Long.parseLong(value);
      if (number < Long.parseLong(bounds[0]) || number > Long.parseLong(bounds[1])) {
        throw new PolicyViolationException("config " + key + "=" + value + " is outside the range [" + range + "]");
      }
    }
  }

  @Override
  public void close() {}
}
