import java.util.Arrays;
import java.util.BitSet;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;

/** How a job's tasks are steered. They run in this JVM, and find it by the job's name. */
final class Tap {
  /** Records come in lanes, each with its own position, so that a job can be rescaled. */
  static final int LANES = 4;

  private static final Map<String, Tap> TAPS = new ConcurrentHashMap<>();

  final AtomicBoolean broken = new AtomicBoolean();
  volatile boolean flowing;
  volatile boolean ended;
  volatile boolean rollOnCheckpoint;

  private final long[] positions = new long[LANES];
  private final BitSet underWay = new BitSet();
  private long limit;

  static Tap install(String job) {
    var tap = new Tap();
    TAPS.put(job, tap);
    return tap;
  }

  static Tap of(String job) {
    return TAPS.get(job);
  }

  /** Stops the flow this many records after the furthest lane, and returns that position. */
  synchronized long stopAfter(long more) {
    flowing = false;
    limit = Math.max(limit, Arrays.stream(positions).max().getAsLong()) + more;
    return limit;
  }

  synchronized boolean isDrained() {
    return underWay.isEmpty() && Arrays.stream(positions).allMatch(position -> position == limit);
  }

  synchronized void rewind(int lane, long position) {
    positions[lane] = position;
  }

  synchronized long position(int lane) {
    return positions[lane];
  }

  /** Takes the lane's next position, if it may go on. */
  synchronized boolean advance(int lane) {
    boolean may = flowing || positions[lane] < limit;
    if (may) {
      underWay.set((int) positions[lane]++ * LANES + lane);
    }
    return may;
  }

  synchronized void deliver(long number) {
    underWay.clear((int) number);
  }
}
