import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Runs Flink jobs on command. A command's first argument is the job's name. */
public final class Lab {
  private static final Map<String, Job> JOBS = new HashMap<>();

  public static void main(String[] none) throws Exception {
    Commands.serve((verb, words) -> obey(verb, words.get(0), words.subList(1, words.size())));
  }

  private static Object obey(String verb, String name, List<String> arguments) throws Exception {
    var job = JOBS.get(name);
    switch (verb) {
      case "start" -> {
        JOBS.put(name, new Job(name, arguments));
        return JOBS.get(name).id;
      }
      case "emit" -> job.emit(Long.parseLong(arguments.get(0)));
      case "flow" -> job.tap.flowing = true;
      case "roll" -> job.tap.rollOnCheckpoint = true;
      case "checkpoint" -> {
        return job.checkpoint();
      }
      case "savepoint" -> {
        return job.savepoint(arguments.get(0), arguments.get(1));
      }
      case "fail" -> job.failOver();
      case "cancel" -> JOBS.remove(name).cancel();
      case "finish" -> {
        return JOBS.remove(name).finish();
      }
      default -> throw new IllegalArgumentException("no such command: " + verb);
    }
    return "";
  }
}
