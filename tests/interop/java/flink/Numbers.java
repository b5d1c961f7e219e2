import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;

/** A replayable source of 0, 1, 2 and so on. A number's lane is its remainder by the lane count. */
final class Numbers extends Legacy.Source<Long> implements CheckpointedFunction {
  private final String job;
  private final List<Integer> lanes = new ArrayList<>();
  private transient ListState<Long> nextOfEachLane;
  private volatile boolean cancelled;

  Numbers(String job) {
    this.job = job;
  }

  @Override
  public void initializeState(FunctionInitializationContext context) throws Exception {
    nextOfEachLane =
        context.getOperatorStateStore().getListState(new ListStateDescriptor<>("next", Types.LONG));
    if (!context.isRestored()) {
      var task = getRuntimeContext().getTaskInfo();
      int step = task.getNumberOfParallelSubtasks();
      for (long lane = task.getIndexOfThisSubtask(); lane < Tap.LANES; lane += step) {
        nextOfEachLane.add(lane);
      }
    }
    for (long next : nextOfEachLane.get()) {
      int lane = (int) (next % Tap.LANES);
      lanes.add(lane);
      Tap.of(job).rewind(lane, next / Tap.LANES);
    }
  }

  @Override
  public void snapshotState(FunctionSnapshotContext context) throws Exception {
    nextOfEachLane.update(lanes.stream().map(this::next).toList());
  }

  @Override
  public void run(SourceContext<Long> out) throws Exception {
    var tap = Tap.of(job);
    while (!cancelled && !tap.ended) {
      if (tap.broken.getAndSet(false)) {
        throw new IllegalStateException("failing on command");
      }
      boolean idle = true;
      synchronized (out.getCheckpointLock()) {
        for (int lane : lanes) {
          long number = next(lane);
          if (tap.advance(lane)) {
            out.collect(number);
            idle = false;
          }
        }
      }
      if (idle || tap.flowing) {
        Thread.sleep(10);
      }
    }
  }

  @Override
  public void cancel() {
    cancelled = true;
  }

  private long next(int lane) {
    return Tap.of(job).position(lane) * Tap.LANES + lane;
  }
}
