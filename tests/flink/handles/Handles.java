import java.io.DataOutputStream;
import java.lang.reflect.*;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.util.*;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.runtime.checkpoint.*;
import org.apache.flink.runtime.checkpoint.metadata.CheckpointMetadata;
import org.apache.flink.runtime.jobgraph.OperatorID;
import org.apache.flink.runtime.state.*;
import org.apache.flink.runtime.state.memory.ByteStreamStateHandle;

/**
 * Has one release of Flink write a checkpoint that holds every kind of handle it knows.
 *
 * <p>Each stream of state names one temporary file in out/: ".needed-N…" in operator and channel
 * state, ".keyed-N…" in keyed state. Constructors differ between releases, so arguments go by type.
 */
public class Handles {
    static final String STATE = "org.apache.flink.runtime.state.";
    static final Map<String, List<String>> KINDS = Map.of(
        "StreamStateHandle", List.of("memory.ByteStreamStateHandle", "filesystem.FileStateHandle",
            "filesystem.RelativeFileStateHandle", "filemerging.SegmentFileStateHandle",
            "filemerging.EmptySegmentFileStateHandle", "KeyGroupsStateHandle"),
        "OperatorStateHandle", List.of("OperatorStreamStateHandle",
            "filemerging.FileMergingOperatorStreamStateHandle",
            "filemerging.EmptyFileMergingOperatorStreamStateHandle"),
        "KeyedStateHandle", List.of("KeyGroupsStateHandle", "KeyGroupsSavepointStateHandle",
            "IncrementalRemoteKeyedStateHandle",
            "changelog.ChangelogStateBackendHandle$ChangelogStateBackendHandleImpl"),
        "ChangelogStateHandle", List.of("changelog.inmemory.InMemoryChangelogStateHandle",
            "changelog.ChangelogStateHandleStreamImpl"),
        "InputStateHandle", List.of("InputChannelStateHandle", "MergedInputChannelStateHandle"),
        "OutputStateHandle", List.of("ResultSubpartitionStateHandle", "MergedResultSubpartitionStateHandle"));

    static final Random random = new Random(1);
    static final Set<String> made = new TreeSet<>();
    static final Deque<String> within = new ArrayDeque<>();
    static Path out, checkpoint;
    static int streams;

    public static void main(String[] args) throws Exception {
        out = Files.createDirectories(Paths.get(args[0], "out"));
        checkpoint = Files.createDirectories(Paths.get(args[0], "checkpoints", "job", "chk-1"));
        List<OperatorState> operators = new ArrayList<>();
        OperatorState operator = (OperatorState) construct(OperatorState.class);
        operator.setCoordinatorState((ByteStreamStateHandle) construct(ByteStreamStateHandle.class));
        for (int subtask = 0; subtask < 16; subtask++) {
            operator.putState(subtask, (OperatorSubtaskState) construct(OperatorSubtaskState.class));
        }
        for (Class<?> finished : known("org.apache.flink.runtime.checkpoint.", List.of("FinishedOperatorSubtaskState"))) {
            operator.putState(16, (OperatorSubtaskState) finished.getField("INSTANCE").get(null));
            operators.add((OperatorState) construct(Class.forName(finished.getPackageName() + ".FullyFinishedOperatorState")));
        }
        operators.add(operator);
        List<MasterState> masters = List.of(new MasterState("hook", new byte[3], 1));
        CheckpointMetadata metadata = new CheckpointMetadata(1, operators, masters);
        for (Method method : CheckpointMetadata.class.getMethods()) {
            if (method.getName().equals("withProperties")) {
                CheckpointRetentionPolicy policy = CheckpointRetentionPolicy.RETAIN_ON_CANCELLATION;
                metadata = (CheckpointMetadata) method.invoke(metadata, CheckpointProperties.forCheckpoint(policy));
            }
        }
        try (DataOutputStream file = new DataOutputStream(Files.newOutputStream(checkpoint.resolve("_metadata")))) {
            Checkpoints.storeCheckpointMetadata(metadata, file);
        }
        System.out.println(made);
    }

    static List<Class<?>> known(String prefix, List<String> names) {
        List<Class<?>> classes = new ArrayList<>();
        for (String name : names) {
            try {
                classes.add(Class.forName(prefix + name));
            } catch (ClassNotFoundException fromALaterRelease) {
                continue;
            }
        }
        return classes;
    }

    static UUID uuid() {
        return new UUID(random.nextLong(), random.nextLong());
    }

    static Object make(Type type) throws Exception {
        if (type instanceof ParameterizedType generic) {
            Type[] of = generic.getActualTypeArguments();
            Class<?> raw = (Class<?>) generic.getRawType();
            // Beside InputStateHandle, this list exists only during a restore and is never written.
            if (of[0].getTypeName().equals(STATE + "InputChannelStateHandle")
                && !known(STATE, List.of("InputStateHandle")).isEmpty()) return StateObjectCollection.empty();
            if (raw == StateObjectCollection.class) return StateObjectCollection.singleton((StateObject) make(of[0]));
            if (raw == Map.class) return new HashMap<>(Map.of(make(of[0]), make(of[1])));
            if (raw == Tuple2.class) return Tuple2.of(make(of[0]), make(of[1]));
            return new ArrayList<>(List.of(make(of[0]), make(of[0])));
        }
        Class<?> raw = (Class<?>) type;
        if (raw.isEnum()) return raw.getEnumConstants()[0];
        if (KINDS.containsKey(raw.getSimpleName())) {
            List<Class<?>> kinds = known(STATE, KINDS.get(raw.getSimpleName()));
            // No kind lies within itself, and only a changelog has key groups as a stream.
            kinds.removeIf(kind -> within.contains(kind.getSimpleName())
                || raw == StreamStateHandle.class && kind == KeyGroupsStateHandle.class
                    && !within.contains("ChangelogStateBackendHandleImpl"));
            return construct(kinds.get(random.nextInt(kinds.size())));
        }
        return switch (raw.getSimpleName()) {
            case "int" -> 32;
            case "long", "Long" -> 7L;
            case "boolean" -> false;
            case "byte[]" -> new byte[5];
            case "long[]" -> new long[2];
            case "String" -> "text";
            case "UUID" -> uuid();
            case "OperatorID" -> new OperatorID(random.nextLong(), random.nextLong());
            case "Path" -> new org.apache.flink.core.fs.Path("file:/elsewhere/job/taskowned");
            case "KeyGroupRange" -> KeyGroupRange.of(0, 1);
            case "KeyGroupRangeOffsets" -> new KeyGroupRangeOffsets(0, 1);
            case "SequenceNumber" -> raw.getMethod("of", long.class).invoke(null, 7L);
            case "InflightDataRescalingDescriptor" -> raw.getField("NO_RESCALE").get(null);
            default -> construct(raw);
        };
    }

    static Object construct(Class<?> kind) throws Exception {
        String name = kind.getSimpleName();
        made.add(name);
        Constructor<?> longest = Arrays.stream(kind.getDeclaredConstructors())
            .filter(one -> !one.isSynthetic())
            .max(Comparator.<Constructor<?>>comparingInt(Constructor::getParameterCount).thenComparing(Constructor::toString))
            .get();
        longest.setAccessible(true);
        if (StreamStateHandle.class.isAssignableFrom(kind) && name.matches("(ByteStream|File|RelativeFile|SegmentFile)StateHandle")) {
            return stream(name, longest);
        }
        within.push(name);
        within.push(KeyedStateHandle.class.isAssignableFrom(kind) ? "keyed" : "");
        List<Object> arguments = new ArrayList<>();
        for (Type parameter : longest.getGenericParameterTypes()) {
            arguments.add(make(parameter));
        }
        within.pop();
        within.pop();
        return longest.newInstance(arguments.toArray());
    }

    static Object stream(String kind, Constructor<?> constructor) throws Exception {
        boolean isKeyed = within.contains("keyed");
        String temporary = (isKeyed ? ".keyed-" : ".needed-") + streams++ + ".inprogress." + uuid();
        Files.createFile(out.resolve(temporary));
        byte[] bytes = temporary.getBytes(StandardCharsets.UTF_8);
        String name = uuid().toString();
        if (kind.startsWith("Byte")) return constructor.newInstance(name, bytes);
        int start = kind.startsWith("Segment") ? 100 : 0;
        if (!isKeyed) Files.writeString(checkpoint.resolve(name), " ".repeat(start) + temporary);
        Object path = new org.apache.flink.core.fs.Path("file:/elsewhere/job/chk-1/" + name);
        if (kind.startsWith("File")) return constructor.newInstance(path, bytes.length);
        if (kind.startsWith("Relative")) return constructor.newInstance(path, name, bytes.length);
        Class<?>[] types = constructor.getParameterTypes();
        return constructor.newInstance(path, start, bytes.length, make(types[3]), make(types[4]));
    }
}
