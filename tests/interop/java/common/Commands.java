import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.List;

/**
 * How a test steers a JVM: one tab-separated command a line on standard input, each answered with a
 * line that starts with "ok" or "error". The JVM ends with its input, so it never outlives the test.
 */
interface Commands {
  Object obey(String verb, List<String> arguments) throws Exception;

  static void serve(Commands commands) throws IOException {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      var words = List.of(line.split("\t"));
      try {
        System.out.println("ok " + commands.obey(words.get(0), words.subList(1, words.size())));
      } catch (Throwable error) {
        error.printStackTrace();
        System.out.println("error " + error.toString().replace('\n', ' '));
      }
    }
    Runtime.getRuntime().halt(0);
  }
}
