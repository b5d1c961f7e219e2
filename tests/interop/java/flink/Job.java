import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import org.apache.flink.api.common.JobID;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.runtime.execution.ExecutionState;
import org.apache.flink.runtime.executiongraph.AccessExecutionVertex;
import org.apache.flink.runtime.jobgraph.SavepointRestoreSettings;
import org.apache.flink.runtime.jobmaster.JobResult;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.runtime.rpc.RpcSystem;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Reference;

/** A job in a cluster of its own on loopback, so that it can have cluster-wide settings too. */
final class Job {
  /** Loading this is most of the cost of starting a cluster. */
  private static final RpcSystem RPC = RpcSystem.load();

  private static final Map<String, String> DEFAULTS =
      Map.ofEntries(
          Map.entry("rest.address", "127.0.0.1"),
          Map.entry("rest.bind-port", "0"),
          Map.entry("parallelism.default", "2"),
          Map.entry("pipeline.max-parallelism", "8"),
          Map.entry("restart-strategy.type", "none"),
          Map.entry("heartbeat.timeout", "10min"),
          Map.entry("taskmanager.memory.network.min", "16mb"),
          Map.entry("taskmanager.memory.network.max", "16mb"),
          // In effect only on command.
          Map.entry("execution.checkpointing.interval", "1000d"),
          Map.entry("execution.checkpointing.min-pause", "1000d"),
          Map.entry("execution.checkpointing.externalized-checkpoint-retention", "RETAIN_ON_CANCELLATION"));

  final JobID id;
  final Tap tap;
  private final MiniCluster cluster;
  private final CompletableFuture<JobResult> result;

  /** Each setting is KEY=VALUE. A key with a dot is Flink's; see {@link Pipeline} for the others. */
  Job(String name, List<String> settings) throws Exception {
    var flink = Configuration.fromMap(DEFAULTS);
    var ours = new HashMap<String, String>();
    for (var setting : settings) {
      var pair = setting.split("=", 2);
      if (pair[0].contains(".")) {
        flink.setString(pair[0], pair[1]);
      } else {
        ours.put(pair[0], pair[1]);
      }
    }
    tap = Tap.install(name);
    var environment = new StreamExecutionEnvironment(flink);
    Pipeline.build(environment, name, ours);
    var graph = environment.getStreamGraph().getJobGraph();
    graph.setSavepointRestoreSettings(SavepointRestoreSettings.fromConfiguration(flink));
    id = ours.containsKey("id") ? JobID.fromHexString(ours.get("id")) : new JobID();
    graph.setJobID(id);

    var layout =
        new MiniClusterConfiguration.Builder()
            .setConfiguration(flink)
            .setCommonBindAddress("127.0.0.1")
            .setNumSlotsPerTaskManager(Tap.LANES);
    cluster = new MiniCluster(layout.build(), () -> Reference.borrowed(RPC));
    cluster.start();
    cluster.submitJob(graph).get();
    result = cluster.requestJobResult(id);
    await(() -> isRunning(0));
  }

  /** Has the sink write this many more records of each lane, and returns how many there have been in all. */
  long emit(long more) throws Exception {
    long limit = tap.stopAfter(more);
    await(tap::isDrained);
    return limit * Tap.LANES;
  }

  String checkpoint() throws Exception {
    return cluster.triggerCheckpoint(id).get();
  }

  String savepoint(String folder, String format) throws Exception {
    return cluster.triggerSavepoint(id, folder, false, SavepointFormatType.valueOf(format)).get();
  }

  /** Makes the source throw, and waits for Flink's restart strategy to bring the job back. */
  void failOver() throws Exception {
    int attempt = tasks().iterator().next().getCurrentExecutionAttempt().getAttemptNumber();
    tap.broken.set(true);
    await(() -> isRunning(attempt + 1));
  }

  void cancel() throws Exception {
    cluster.cancelJob(id).get();
    result.get();
    cluster.close();
  }

  /** Ends the input, waits until all of it is committed, and returns the number of records. */
  long finish() throws Exception {
    long records = emit(0);
    tap.rollOnCheckpoint = true;
    tap.ended = true;
    result.get().toJobExecutionResult(getClass().getClassLoader());
    cluster.close();
    return records;
  }

  private Iterable<? extends AccessExecutionVertex> tasks() throws Exception {
    return cluster.getExecutionGraph(id).get().getAllExecutionVertices();
  }

  private boolean isRunning(int attempt) throws Exception {
    var tasks = tasks();
    for (var task : tasks) {
      if (task.getExecutionState() != ExecutionState.RUNNING
          || task.getCurrentExecutionAttempt().getAttemptNumber() < attempt) {
        return false;
      }
    }
    return tasks.iterator().hasNext();
  }

  private void await(Callable<Boolean> condition) throws Exception {
    while (!condition.call()) {
      if (result.isDone()) {
        result.get().toJobExecutionResult(getClass().getClassLoader());
        throw new IllegalStateException("the job ended early");
      }
      Thread.sleep(20);
    }
  }
}
