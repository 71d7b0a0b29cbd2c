import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.time.Instant;
import java.time.format.DateTimeFormatter;
import java.util.ArrayDeque;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/**
 * Validates Amazon MSK IAM tokens by recomputing their SigV4 signature. The secret key of an access key is
 * `s3cr3t/ACCESS_KEY`. A temporary access key, which starts with ASIA, needs the session token `s3cr3t+/EXPIRY=`.
 */
public class IamValidator implements AuthenticateCallbackHandler {
    private static final String REGION = "eu-west-1";
    private static final String THROTTLED_ACCESS_KEY = "AKIATHROTTLED0000000";
    private static final int MAX_CONNECTIONS_PER_SECOND = 2;
    private static final ArrayDeque<Instant> CONNECTION_TIMES = new ArrayDeque<>();

    private record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
            implements OAuthBearerToken {}

    @Override
    public void configure(Map<String, ?> config, String mechanism, List<AppConfigurationEntry> entries) {}

    @Override
    public void close() {}

    @Override
    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        for (Callback callback : callbacks) {
            if (!(callback instanceof OAuthBearerValidatorCallback validation)) {
                throw new UnsupportedCallbackException(callback);
            }
            try {
                validation.token(validateToken(validation.tokenValue()));
            } catch (GeneralSecurityException error) {
                validation.error(error.getMessage(), null, null);
            }
        }
    }

    private static Token validateToken(String token) throws GeneralSecurityException {
        var url = URI.create(new String(Base64.getUrlDecoder().decode(token), UTF_8));
        var query = new TreeMap<String, String>();
        for (String parameter : url.getRawQuery().split("&")) {
            String[] pair = parameter.split("=", 2);
            query.put(pair[0], URLDecoder.decode(pair[1], UTF_8));
        }
        String signature = query.remove("X-Amz-Signature");
        checkCondition(query.remove("User-Agent") != null, "no user agent");
        checkCondition("kafka-cluster:Connect".equals(query.get("Action")), "invalid action");
        checkCondition("AWS4-HMAC-SHA256".equals(query.get("X-Amz-Algorithm")), "invalid algorithm");
        checkCondition("host".equals(query.get("X-Amz-SignedHeaders")), "invalid signed headers");
        String[] credential = query.get("X-Amz-Credential").split("/", 2);
        String accessKey = credential[0], date = query.get("X-Amz-Date");
        String scope = date.substring(0, 8) + "/" + REGION + "/kafka-cluster/aws4_request";
        checkCondition(credential[1].equals(scope), "invalid region or service");
        checkCondition(url.getHost().equals("kafka." + REGION + ".amazonaws.com"), "invalid host");
        checkCondition(computeSignature(url, query, accessKey, scope).equals(signature), "invalid signature");

        var start = Instant.from(DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmssX").parse(date));
        long lifetime = Long.parseLong(query.get("X-Amz-Expires"));
        checkCondition(lifetime <= 900 && !start.isAfter(Instant.now()), "invalid validity period");
        long expiry = start.getEpochSecond() + lifetime;
        String sessionToken = query.getOrDefault("X-Amz-Security-Token", "");
        if (accessKey.startsWith("ASIA")) {
            checkCondition(sessionToken.matches("s3cr3t\\+/\\d+="), "invalid session token");
            expiry = Math.min(expiry, Long.parseLong(sessionToken.replaceAll(".*/|=", "")));
        }
        checkCondition(Instant.now().getEpochSecond() < expiry, "expired");
        checkCondition(!accessKey.equals(THROTTLED_ACCESS_KEY) || acquireConnectionPermit(), "Too many connects");
        return new Token(token, Set.of(), expiry * 1000, "iam", start.toEpochMilli());
    }

    private static String computeSignature(URI url, TreeMap<String, String> query, String accessKey, String scope)
            throws GeneralSecurityException {
        String canonicalQuery = query.entrySet().stream()
                .map(entry -> entry.getKey() + "=" + URLEncoder.encode(entry.getValue(), UTF_8))
                .collect(Collectors.joining("&"));
        String canonicalRequest =
                String.join("\n", "GET", "/", canonicalQuery, "host:" + url.getHost(), "", "host", computeHash(""));
        byte[] key = ("AWS4s3cr3t/" + accessKey).getBytes(UTF_8);
        for (String component : scope.split("/")) {
            key = computeHmac(key, component);
        }
        String text = String.join("\n", "AWS4-HMAC-SHA256", query.get("X-Amz-Date"), scope, computeHash(canonicalRequest));
        return HexFormat.of().formatHex(computeHmac(key, text));
    }

    private static String computeHash(String text) throws GeneralSecurityException {
        return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8)));
    }

    private static byte[] computeHmac(byte[] key, String text) throws GeneralSecurityException {
        var mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(key, "HmacSHA256"));
        return mac.doFinal(text.getBytes(UTF_8));
    }

    private static synchronized boolean acquireConnectionPermit() {
        CONNECTION_TIMES.removeIf(time -> time.plusSeconds(1).isBefore(Instant.now()));
        return CONNECTION_TIMES.size() < MAX_CONNECTIONS_PER_SECOND && CONNECTION_TIMES.add(Instant.now());
    }

    private static void checkCondition(boolean condition, String error) throws GeneralSecurityException {
        if (!condition) {
            throw new GeneralSecurityException(error);
        }
    }
}
