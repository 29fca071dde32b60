import java.io.*;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.locks.LockSupport;

/**
 * Threads with awkward names, and libraries in several class loaders.
 * Arguments: the library of census.c, then libraries for the plug-in's loader.
 */
public class Census {
    static final long MARK = 0x1122334455667788L;
    static final PrintStream out = new PrintStream(new FileOutputStream(FileDescriptor.out), true, java.nio.charset.StandardCharsets.UTF_8);
    static final List<Impostor> threads = new ArrayList<>();
    static volatile boolean churning;
    static volatile Object sink;
    static Loader loader;

    static native void startThreads();

    /** Its own `name` and `tid` are not the thread's. */
    static class Impostor extends Thread {
        final String name = "not this";
        final long tid = -1, mark = MARK;
        final CompletableFuture<String> kernelId = new CompletableFuture<>();
        volatile boolean done;

        Impostor(String name) {
            super(name);
            setDaemon(true);
            start();
        }

        @Override public void run() {
            try {
                kernelId.complete(Files.readSymbolicLink(Path.of("/proc/thread-self")).getFileName().toString());
            } catch (IOException error) {
                kernelId.completeExceptionally(error);
            }
            while (!done) LockSupport.park();
        }

        String describe() { return kernelId.join() + " " + getId() + " " + getName(); }
    }

    public static class Plugin {
        public static void load(String path) { System.load(path); }
    }

    static class Loader extends ClassLoader {
        final long mark = MARK;

        Loader() { super("plug-ins", null); }

        Class<?> plugin() throws IOException {
            byte[] code = Census.class.getResourceAsStream("Census$Plugin.class").readAllBytes();
            return defineClass("Census$Plugin", code, 0, code.length);
        }
    }

    /** Keeps the names young and their pages sparse, so that every collector moves them. */
    static void churn() {
        for (int turn = 0; churning; turn++) {
            for (Impostor thread : threads) {
                thread.setName(new String(thread.getName().toCharArray()));
                for (int i = 0; i < 300; i++) sink = new String(("decoy " + i).toCharArray());
            }
            for (int i = 0; i < 2000; i++) sink = new byte[1000];
            if (turn % 4 == 3) System.gc();
            LockSupport.parkNanos(2_000_000);
        }
    }

    static Object offsetOfMark(Class<?> owner) throws Exception {
        var instance = Class.forName("sun.misc.Unsafe").getDeclaredField("theUnsafe");
        instance.setAccessible(true);
        var ask = instance.getType().getMethod("objectFieldOffset", java.lang.reflect.Field.class);
        return ask.invoke(instance.get(null), owner.getDeclaredField("mark"));
    }

    public static void main(String[] arguments) throws Exception {
        System.load(arguments[0]);
        startThreads();
        loader = new Loader();
        var load = loader.plugin().getMethod("load", String.class);
        for (int i = 1; i < arguments.length; i++) load.invoke(null, arguments[i]);
        for (String name : List.of("a name far longer than the kernel keeps", "caf\u00e9", "\u7ebf\u7a0b \ud83e\uddf5", "", "VM Thread"))
            threads.add(new Impostor(name));
        // The kernel hears only of a thread that renames itself.
        threads.add(new Impostor("before"));
        threads.get(5).kernelId.join();
        threads.get(5).setName("renamed by another");
        out.println("ready");

        Thread churner = null;
        Impostor extra = null;
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = in.readLine()) != null; out.println("done")) {
            switch (line) {
                case "list" -> threads.forEach(thread -> out.println(thread.describe()));
                case "offsets" -> { out.println(offsetOfMark(Impostor.class)); out.println(offsetOfMark(Loader.class)); }
                case "collect" -> System.gc();
                case "start" -> out.println((extra = new Impostor("extra")).describe());
                case "end" -> { extra.done = true; LockSupport.unpark(extra); extra.join(); }
                case "churn" -> { churning = true; (churner = new Thread(Census::churn, "churner")).start(); }
                case "rest" -> { churning = false; churner.join(); }
                default -> throw new IllegalArgumentException(line);
            }
        }
        System.exit(0);
    }
}
