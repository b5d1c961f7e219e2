import java.util.Random;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;

/** Passes numbers on, keeping some incompressible bytes of keyed state for each. */
final class Ballast extends RichMapFunction<Long, Long> {
  private final int bytes;
  private transient MapState<Long, byte[]> state;

  Ballast(int bytes) {
    this.bytes = bytes;
  }

  @Override
  public void open(OpenContext context) {
    state = getRuntimeContext().getMapState(new MapStateDescriptor<>("ballast", Long.class, byte[].class));
  }

  @Override
  public Long map(Long number) throws Exception {
    var noise = new byte[bytes];
    new Random(number).nextBytes(noise);
    state.put(number, noise);
    // Slower than the source, so that an unaligned checkpoint finds records in flight.
    Thread.sleep(1);
    return number;
  }
}
