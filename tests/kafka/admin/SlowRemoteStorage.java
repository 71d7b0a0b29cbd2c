import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.server.log.remote.storage.LogSegmentData;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentId;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata;
import org.apache.kafka.server.log.remote.storage.RemoteLogSegmentMetadata.CustomMetadata;
import org.apache.kafka.server.log.remote.storage.RemoteStorageException;
import org.apache.kafka.server.log.remote.storage.RemoteStorageManager;

/** Tiered storage in the broker's memory, in which each read of a segment takes 30 ms. */
public final class SlowRemoteStorage implements RemoteStorageManager {
  private record Segment(byte[] log, Map<IndexType, byte[]> indexes) {}

  private final Map<RemoteLogSegmentId, Segment> segments = new ConcurrentHashMap<>();

  @Override
  public Optional<CustomMetadata> copyLogSegmentData(RemoteLogSegmentMetadata metadata, LogSegmentData data)
      throws RemoteStorageException {
    try {
      Map<IndexType, byte[]> indexes = new HashMap<>();
      indexes.put(IndexType.OFFSET, Files.readAllBytes(data.offsetIndex()));
      indexes.put(IndexType.TIMESTAMP, Files.readAllBytes(data.timeIndex()));
      segments.put(metadata.remoteLogSegmentId(), new Segment(Files.readAllBytes(data.logSegment()), indexes));
      return Optional.empty();
    } catch (IOException error) {
      throw new RemoteStorageException(error);
    }
  }

  @Override
  public InputStream fetchLogSegment(RemoteLogSegmentMetadata metadata, int start) {
    return fetchLogSegment(metadata, start, metadata.segmentSizeInBytes() - 1);
  }

  @Override
  public InputStream fetchLogSegment(RemoteLogSegmentMetadata metadata, int start, int inclusiveEnd) {
    LockSupport.parkNanos(30_000_000);
    return new ByteArrayInputStream(segments.get(metadata.remoteLogSegmentId()).log(), start, inclusiveEnd - start + 1);
  }

  @Override
  public InputStream fetchIndex(RemoteLogSegmentMetadata metadata, IndexType type) {
    return new ByteArrayInputStream(segments.get(metadata.remoteLogSegmentId()).indexes().getOrDefault(type, new byte[0]));
  }

  @Override
  public void deleteLogSegmentData(RemoteLogSegmentMetadata metadata) {
    segments.remove(metadata.remoteLogSegmentId());
  }

  @Override
  public void configure(Map<String, ?> config) {}

  @Override
  public void close() {}
}
